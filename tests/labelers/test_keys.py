"""A stored control, verdict or label is used only under the conditions that gave it."""

from dataclasses import fields, replace
from typing import Literal, get_args, get_origin

import docker
import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.common import write_jsonl
from swerm.errors import Outage
from swerm.labelers import keys
from swerm.labelers.grader import Grader
from swerm.recipe import Labelling, Sandboxes
from swerm.records import Control, Label, Task
from swerm.sandboxes import open_engine
from swerm.store import Store, index
from tests import testbed
from tests.factories import trajectory
from tests.labelers.worlds import World, code, commit, shell_row, shell_task
from tests.projects import FIX, FIXED, patch, task
from tests.recipes import write_recipe

RIGHT = code("fixed=1 # mine")
INPUTS = {
    Task: Task("a__b-1", "a/b", "text", "image", "pytest", "pytest", ("f",), ("p",), "gold"),
    Labelling: Labelling(),
    Sandboxes: Sandboxes(),
}
HINTS = {
    Task: {field.name: field.type for field in fields(Task)},
    **{kind: {name: field.annotation for name, field in kind.model_fields.items()} for kind in (Labelling, Sandboxes)},
}
CANNOT_MATTER = {"Task.statement", "Labelling.workers", "Sandboxes.mirror", "Sandboxes.disk_gb"}


@given(st.data())
def test_every_setting_changes_the_key_unless_it_cannot_matter(data):
    before = keys.inputs_hash(*INPUTS.values())
    for kind, hints in HINTS.items():
        for name, hint in hints.items():
            old = getattr(INPUTS[kind], name)
            values = st.sampled_from(get_args(hint)) if get_origin(hint) is Literal else st.from_type(hint)
            update = {name: data.draw(values.filter(lambda value, old=old: value != old))}
            changed = replace(INPUTS[kind], **update) if kind is Task else INPUTS[kind].model_copy(update=update)
            is_same = keys.inputs_hash(*(INPUTS | {kind: changed}).values()) == before
            assert is_same == (f"{kind.__name__}.{name}" in CANNOT_MATTER), name


def test_what_a_small_memory_limit_killed_is_run_again_under_a_larger_one(client, store):
    # It holds the memory for a second, since on Apptainer the limit is only checked four times a second.
    hog = {"calc/__init__.py": f"{FIXED}hog = b'x' * 300_000_000\nimport time\ntime.sleep(1)\n"}
    hungry, hungry_gold = patch(hog), task(client, gold=hog)
    states = []
    for memory_gb in (0.2, 1):
        with open_engine(Sandboxes(memory_gb=memory_gb), 1) as engine:
            grader = Grader(store, engine, Labelling(network="never"))
            states += [grader.grade(task(client), hungry).state, bool(grader.control(hungry_gold).unusable)]
    assert states == ["unresolved", True, "resolved", False]


def test_an_image_that_is_gone_needs_no_pull_but_a_new_name_does(client, engine, store):
    name = "localhost:1/swerm-testbed/gone"
    client.images.get(task(client).image).tag(name)
    own = replace(task(client), image=name)
    verdict = Grader(store, engine, Labelling()).grade(own, patch(FIX))
    client.images.remove(name)
    later = Grader(store, engine, Labelling())
    assert later.grade(own, patch(FIX)) == verdict
    assert later.known_control(replace(own, image=f"{name}:new")) is None


def test_another_platform_runs_its_own_controls_and_verdicts(tmp_path, store):
    own = shell_task(tmp_path, "check fix fixed; check old 1")
    runs = []
    for platform in ("linux/amd64", "linux/arm64", "linux/amd64"):
        world = World()
        world.platform = platform
        assert Grader(store, world, Labelling()).grade(own, RIGHT).state == "resolved"
        runs.append(world.runs)
    assert runs == [3, 3, 0]


def test_the_control_in_use_is_the_one_that_status_shows(tmp_path, store):
    own = shell_task(tmp_path, "check fix fixed; check old 0")
    unusable = []
    for pass_to_pass in (False, True, False):
        Grader(store, World(), Labelling(pass_to_pass=pass_to_pass)).control(own)
        unusable.append(len(index.failed_controls(store)))
    assert unusable == [0, 1, 0]


def test_labels_follow_the_image_and_are_withdrawn_when_their_task_is_unusable(tmp_path, swerm):
    row = shell_row(tmp_path, ". ./library.sh; check fix 'fixed && (!needs || library) && !broken'; check old 1")
    sources = [{"name": "s", "tasks": write_jsonl(tmp_path / "tasks.jsonl", [row])}]
    recipe = write_recipe(tmp_path, sandbox={"kind": "local"}, sources=sources)
    store = Store(tmp_path / "store", create=True)
    attempt = trajectory(row["instance_id"], patch=code("fixed=1 needs=1"))
    store.add([attempt])
    store.add([Label(attempt.id, True, grader=1, basis="as the first release hashed it")])

    def label_with(library):
        commit(tmp_path / "repository", {"library.sh": library})
        assert swerm("label", recipe).code == 0
        return index.labelled(store)["resolved"].item()

    assert label_with("library=0") is False
    assert "nothing to do" in swerm("label", recipe).out
    assert label_with("library=1") is True
    assert label_with("broken=1") is None
    assert label_with("library=1") is True
    assert "nothing to do" in swerm("label", recipe).out


def test_an_attempt_that_was_cut_short_is_not_counted_as_unresolved(tmp_path, swerm):
    row = shell_row(tmp_path, "check fix fixed; check old 1")
    sources = [{"name": "s", "tasks": write_jsonl(tmp_path / "tasks.jsonl", [row])}]
    recipe = write_recipe(tmp_path, sandbox={"kind": "local"}, sources=sources)
    store = Store(tmp_path / "store", create=True)
    for text in (RIGHT, code("fixed=0 # no fix")):
        store.add([trajectory(row["instance_id"], patch=text, cut_short="a rate limit")])
    result = swerm("label", recipe)
    assert result.code == 0
    assert "1 resolved, 0 unresolved" in result.out
    assert "1 x patch: it fails, but is no negative: a rate limit" in result.err
    assert "nothing to do" in swerm("label", recipe).out


def described_as(monkeypatch, call, **fields):
    """Makes the real engine describe itself as another."""
    real = getattr(docker.APIClient, call)
    monkeypatch.setattr(docker.APIClient, call, lambda self, *args, **options: real(self, *args, **options) | fields)


@pytest.mark.parametrize(("root", "flag"), [("/var/lib/docker", "1"), ("/var/snap/docker/common/var-lib-docker", "0")])
def test_only_dockers_snap_goes_without_no_new_privileges(client, monkeypatch, root, flag):
    described_as(monkeypatch, "info", DockerRootDir=root)
    with open_engine(Sandboxes(), 1) as engine, engine.start(engine.images.on_disk(testbed.BASE), "/", False) as box:
        assert box.run("grep NoNewPrivs /proc/self/status", 60).output.decode().split() == ["NoNewPrivs:", flag]


def test_emulation_is_named_and_a_slow_gold_run_under_it_is_not_stored(client, store, monkeypatch, capfd):
    slow, settings = task(client, command="sleep 600; true"), Labelling(max_seconds=0.5, network="never")
    described_as(monkeypatch, "version", Arch="riscv64")
    with open_engine(Sandboxes(), 1) as engine, pytest.raises(Outage, match="emulates"):
        Grader(store, engine, settings).control(slow)
    assert capfd.readouterr().err.count("the Docker engine runs on riscv64") == 1
    assert store.columns(Control, "key").is_empty()
    monkeypatch.undo()
    with open_engine(Sandboxes(), 1) as engine:
        assert "did not end" in Grader(store, engine, settings).control(slow).unusable
