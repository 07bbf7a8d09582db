import pytest

from swerm.collectors.workspace import Workspace
from swerm.diffs import parse_diff
from swerm.recipe import Sandboxes
from swerm.sandboxes import open_engine
from tests.labelers.test_rigging import smith_task
from tests.projects import task

FUTURE = (
    "sed -i 's/a - b/a + b/' calc/__init__.py; git commit -qam fix; git tag v2; git branch future; git gc -q; "
    "git reset -q --hard HEAD~1; echo dirty >>tox.ini; echo built >untracked.txt"
)
COMPILED = "/opt/miniconda3/envs/testbed/bin/python -m compileall -q ."
SEARCH = """git log --all --reflog -p; git stash list; git tag; git fsck --lost-found
for repository in .git $SWERM_IO/*/.git; do git --git-dir $repository cat-file --batch-all-objects --batch; done
grep -rh 'a + b' . $SWERM_IO; find . $SWERM_IO -name '*test_add*'; find calc -name '*.pyc' -printf 'stale bytecode'"""


@pytest.fixture(scope="module")
def workspace_of(client):
    from contextlib import ExitStack

    with open_engine(Sandboxes(), 1) as engine, ExitStack() as stack:
        yield lambda own: Workspace.prepare(
            stack.enter_context(engine.start(engine.on_disk(own.image), "/testbed", False)), own
        )


def test_8_the_sandbox_holds_no_answer(client, workspace_of):
    for own in (task(client, then=FUTURE), smith_task(client, then=COMPILED)):
        workspace = workspace_of(own)
        found = workspace.run(SEARCH, 30).output.decode(errors="replace")
        assert "a - b" in found
        assert "a + b" not in found and "test_add" not in found and "stale bytecode" not in found
        assert workspace.run("git rev-list --all --count; git status --short", 30).output == b"1\n"


def test_the_patch_has_new_files_and_nothing_that_was_dirty_before(client, workspace_of):
    workspace = workspace_of(task(client, then=FUTURE))
    workspace.run(
        "echo new >new.py; python -c 'import calc'; git add -A; git commit -qm mine; rm -rf .git setup.cfg", 30
    )
    assert [(change.old, change.new) for change in parse_diff(workspace.patch())] == [("", "new.py"), ("setup.cfg", "")]
    workspace.run(r"printf 'caf\xe9\n' >latin.txt", 30)
    assert "GIT binary patch" in workspace.patch()


def test_a_command_can_hang_be_huge_or_kill_all_and_the_sandbox_lives_on(client, workspace_of):
    workspace = workspace_of(task(client))
    assert workspace.run("cat; sleep 60", 1).code == 124
    assert workspace.run(f"wc -c <<'E'\n{'x' * 300_000}\nE", 30).output == b"300001\n"
    workspace.run("sleep 60 & kill -9 -1", 30)
    assert workspace.run('echo "it\'s $CONDA_DEFAULT_ENV"', 30).output == b"it's testbed\n"
