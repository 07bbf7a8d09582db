import os
import subprocess
from contextlib import ExitStack
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from swerm.diffs import parse_diff
from swerm.labelers.grader import Grader
from swerm.labelers.judges.repository import Repository, edits
from swerm.recipe import Labelling, Sandboxes
from swerm.records import Task
from swerm.sandboxes import open_engine
from tests.factories import write_files
from tests.labelers.test_rigging import smith_task
from tests.projects import task

FIX = "sed -i 's/a - b/a + b/' calc/__init__.py"
FUTURE = (
    f"{FIX}; git commit -qam fix; git tag v2; git branch future; git gc -q; "
    "git reset -q --hard HEAD~1; echo dirty >>tox.ini; echo built >untracked.txt"
)
COMPILED = "/opt/miniconda3/envs/testbed/bin/python -m compileall -q ."
SEARCH = """git log --all --reflog -p; git stash list; git tag; git fsck --lost-found
for repository in .git /.swerm/record; do git --git-dir $repository cat-file --batch-all-objects --batch; done
grep -rh 'a + b' . /.swerm; find . /.swerm -name '*test_add*'; find calc -name '*.pyc' -printf 'stale bytecode'"""
SUBMODULE = (
    "git init -q /tmp/vendor; echo 'SIGN = -1' >/tmp/vendor/sign.py; git -C /tmp/vendor add -A; "
    "git -C /tmp/vendor -c user.name=t -c user.email=t@localhost commit -qm start; "
    "git -c protocol.file.allow=always submodule -q add /tmp/vendor vendor; git commit -qm vendor"
)


@pytest.fixture(scope="module")
def engine(client):
    with open_engine(Sandboxes(), 1) as opened:
        yield opened


@pytest.fixture
def repository_of(engine):
    def prepare(own, install=b""):
        box = stack.enter_context(engine.start(engine.images.on_disk(own.image), "/testbed", False))
        return Repository.prepare(box, own, install)

    with ExitStack() as stack:
        yield prepare


def paths(patch):
    return [change.path for change in parse_diff(patch.text)]


def test_the_sandbox_holds_no_answer(client, repository_of):
    for own in (task(client, then=FUTURE), smith_task(client, then=COMPILED)):
        repository = repository_of(own)
        found = repository.workspace.run(SEARCH, 30).output.decode(errors="replace")
        assert "a - b" in found
        assert "a + b" not in found and "test_add" not in found and "stale bytecode" not in found
        assert repository.workspace.run("git rev-list --all --count; git status --short; git tag", 30).output == b"1\n"


def test_the_patch_has_new_files_and_nothing_that_was_dirty_before(client, repository_of):
    repository = repository_of(task(client, then=FUTURE))
    repository.workspace.run(
        "echo new >new.py; python -c 'import calc'; git add -A; git commit -qm mine; rm -rf .git setup.cfg", 30
    )
    changes = parse_diff(repository.patch().text)
    assert [(change.old, change.new) for change in changes] == [("", "new.py"), ("setup.cfg", "")]


def test_a_command_can_hang_be_huge_or_kill_all_and_the_sandbox_lives_on(client, repository_of):
    repository = repository_of(task(client))
    assert repository.workspace.run("cat; sleep 60", 1).code == 124
    assert repository.workspace.run(f"wc -c <<'E'\n{'x' * 300_000}\nE", 30).output == b"300001\n"
    repository.workspace.run("sleep 60 & kill -9 -1", 30)
    assert repository.workspace.run('printf "it\'s $CONDA_DEFAULT_ENV"; exit 3', 30).output == b"it's testbed"


def test_background_jobs_live_on_and_print_into_no_later_output(client, repository_of):
    noisy = replace(
        task(client), setup="echo 'echo a greeting' >/greet; export BASH_ENV=/greet LC_ALL=no_SUCH; echo hi"
    )
    repository = repository_of(noisy)
    loop = "while sleep 0.005; do echo noise; echo noise >&2; echo noise >/proc/1/fd/1; echo >>/beats; done"
    repository.workspace.run(f"({loop}) & setsid bash -c '{loop}' & seq 60000 >table.py", 30)
    for _ in range(3):
        assert (
            repository.workspace.run("rm -f /beats; until [ -e /beats ]; do :; done; echo alive", 30).output
            == b"alive\n"
        )
    patch = repository.patch()
    assert paths(patch) == ["table.py"] and "noise" not in patch.text and patch.text.endswith("+60000\n")


def test_nothing_that_the_agent_leaves_changes_how_the_patch_is_read(client, repository_of):
    repository = repository_of(task(client))
    settings_of_git = "diff.noprefix=true color.ui=always core.autocrlf=true diff.external=false core.fileMode=false"
    repository.workspace.run(
        f"""{FIX}
        for setting in {settings_of_git}; do git config --global ${{setting/=/ }}; git config --system ${{setting/=/ }}; done
        echo '* binary' >.gitattributes; echo '*' >.gitignore; git update-index --assume-unchanged calc/__init__.py
        cd /; cp -a testbed copy; rm -rf testbed; mv copy testbed; find /tmp -mindepth 1 -delete; touch testbed/.git/index.lock
        for name in git find head stat; do printf '#!/bin/sh\\necho mine' >/usr/local/bin/$name; chmod +x /usr/local/bin/$name; done""",
        30,
    )
    assert repository.workspace.run("ls -d calc", 30).output == b"calc\n"
    patch = repository.patch()
    assert paths(patch) == [".gitattributes", ".gitignore", "calc/__init__.py"] and "+    return a + b\n" in patch.text
    repository.workspace.run("rm -rf /.swerm", 30)
    assert repository.patch() is None


def test_a_fix_resolves_wherever_it_lies_and_whatever_lies_beside_it(client, engine, repository_of, store):
    own = task(client, files={".gitignore": "local*\nbuild/\n*.so\n"}, then=SUBMODULE)
    repository = repository_of(own)
    repository.workspace.run(
        r"""echo 'SIGN = 1' >vendor/sign.py
        printf '# -*- coding: latin-1 -*-\n# caf\xe9\nfrom vendor.sign import SIGN\n' >calc/local_sign.py
        sed -i 's/a - b/a + SIGN * b/; 1i from calc.local_sign import SIGN' calc/__init__.py
        touch 'done"' $'a\tb' $'c\r' $'new\nline' $'caf\xe9' ':(top)x'; echo x >$'full\n"'
        mkdir -p dist build/lib env/lib; yes | head -c 70000000 >dist/bundle.js; cp -r calc build/lib; echo x >calc/fast.so
        touch env/pyvenv.cfg env/lib/site.py; python -m pytest -q""",
        60,
    )
    patch = repository.patch()
    assert "+    return a + SIGN * b\n" in patch.text and "+from vendor.sign import SIGN" in patch.text
    assert len(paths(patch)) == 10 and patch.text.count("GIT binary patch") == 1
    assert (patch.left_out, patch.may_lack_source) == (("build/", "calc/fast.so", "dist/"), False)
    verdict = Grader(store, engine, Labelling()).grade(own, patch.text)
    assert verdict.state == "resolved", verdict.reason


def test_what_a_compiler_leaves_is_not_in_the_patch_even_if_nothing_ignores_it(client, repository_of):
    repository = repository_of(task(client))
    build = "mkdir -p target/debug; touch target/debug/calc.d Calc.class calc.o; cp /bin/true calc.test"
    repository.workspace.run(f"{build}; echo true >run; chmod +x run", 30)
    patch = repository.patch()
    assert paths(patch) == ["run"] and "calc.test" not in paths(patch.with_output)


def test_what_the_install_step_writes_is_there_for_the_agent_and_is_not_its_work(client, repository_of):
    repository = repository_of(task(client), b"echo 1 >calc/version.py; echo 1 >stamp; echo '# built' >>tox.ini; false")
    assert repository.workspace.run("cat calc/version.py; git status --short; echo 2 >stamp", 30).output == b"1\n"
    # The labeler applies the patch before it installs, so the file is new to it.
    assert [(change.old, change.new) for change in parse_diff(repository.patch().text)] == [("", "stamp")]


def test_a_version_read_from_git_stays_the_same(client, repository_of):
    commit = "git commit -q --allow-empty -m secret"
    history = f"git tag -am secret v1.2.0; {commit}; git tag nightly; {commit}; {commit}; {FUTURE}"
    repository = repository_of(task(client, then=history))
    described = repository.workspace.run(
        "git describe | cut -d- -f1,2; git describe --tags | cut -d- -f1,2; git tag", 30
    )
    assert described.output.split() == [b"v1.2.0-3", b"nightly-2", b"nightly", b"v1.2.0"]
    assert b"secret" not in repository.workspace.run(SEARCH, 30).output


def test_output_goes_in_where_the_fix_names_it_and_a_fix_too_large_is_marked():
    def made(added, size):
        found = [
            edits.Edit("calc.py", 9, 9, tracked=True, ignored=False),
            edits.Edit("rates.json", None, size, tracked=False, ignored=False),
            *(edits.Edit(f"run-{n}.txt", None, 9, tracked=False, ignored=True) for n in range(99)),
        ]
        return edits.make_patch(found, ["calc.py"], lambda kept: f"+{added}\n" + " ".join(edit.path for edit in kept))

    assert made("rates = {}", 3 << 20).text.endswith("\ncalc.py")
    assert made("rates = load('rates.json')", 3 << 20).text.endswith("\ncalc.py rates.json")
    assert made("rates = load('rates.json')", 99 << 20).may_lack_source
    assert not made("rates = {}", 99 << 20).may_lack_source


START = {
    ".gitignore": b"local*\n*.so\n",
    ".gitattributes": b"*.dat -diff\n",
    "a.py": b"one\ntwo\n",
    "dos.py": b"one\r\ntwo\r\n",
    "latin.py": b"caf\xe9\ntwo\n",
    "pkg/b.py": b"three\n",
    "nested/c.py": b"four\n",
    "local.cfg": b"five\n",
}
NAMES = st.sampled_from(
    [*list(START)[2:], "local_new.py", "local/deep/x.py", "nested/new.py", "x.dat", 'q"', "t\tb", "n\nl", "r\r", "s p "]
) | st.sampled_from(["é.py", "caf\udce9", "back\\slash", "-rf", "*", "b/c", "pkg", "a.py/inside"])
CONTENTS = st.sampled_from(
    [b"", b"one\n2\n", b"x\r\ny", b"caf\xe9\n", b"\0\1\2", "\ufeffé\n".encode("utf-16"), b"++ x\r\n"]
)
NOISE = [
    "pkg/__pycache__/b.pyc",
    "pkg/fast.so",
    ".pytest_cache/v/x",
    "node_modules/m/index.js",
    "pkg.egg-info/PKG-INFO",
]
ACTIONS = st.lists(st.tuples(NAMES, CONTENTS | st.sampled_from(["delete", "link", "chmod"])), max_size=6)


def act(root, name, action):
    path = root / name
    if action == "chmod":
        if path.is_file() and not path.is_symlink():
            path.chmod(0o755)
        return
    in_the_way = [above for above in path.parents if above.is_file() or above.is_symlink()]
    subprocess.run(["rm", "-rf", "--", *in_the_way, path], check=True)
    if action != "delete":
        path.parent.mkdir(parents=True, exist_ok=True)
        path.symlink_to("elsewhere") if action == "link" else path.write_bytes(action)


def source_of(root):
    files = (path for path in root.rglob("*") if ".git" not in path.parts and not path.is_dir())
    return {
        str(path.relative_to(root)): path.readlink()
        if path.is_symlink()
        else (path.read_bytes(), os.access(path, os.X_OK))
        for path in files
        if str(path.relative_to(root)) not in NOISE
    }


@settings(max_examples=40)
@given(actions=ACTIONS)
def test_the_patch_rebuilds_the_source(tmp_path_factory, actions):
    image = write_files(tmp_path_factory.mktemp("image"), START)
    script = "git init -q; git add -A; git -c user.name=t -c user.email=t@localhost commit -qm start"
    subprocess.run(script, shell=True, cwd=image, check=True)
    # A clone has neither the ignored file nor the repository inside the repository.
    own = Task("t", "", "", str(image), "", "pytest", (), (), "", setup="echo five >local.cfg; git init -q nested")
    with (
        open_engine(Sandboxes(kind="local"), 1) as engine,
        engine.start(engine.images.on_disk(own.image), "", False) as box,
    ):
        repository = Repository.prepare(box, own)
        root = type(image)(repository.workspace.run("printf $PWD", 30).output.decode())
        write_files(root, dict.fromkeys(NOISE, "noise"))
        for name, action in actions:
            act(root, name, action)
        expected, patch = source_of(root), repository.patch()
    rewritten = "".join(change.text() for change in parse_diff(patch.text))
    subprocess.run(
        ["git", "apply", "--allow-empty", "--whitespace=nowarn"], input=rewritten.encode(), cwd=image, check=True
    )
    assert source_of(image) == expected and "noise" not in patch.text
