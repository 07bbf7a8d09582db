"""The rules of writing, on real files."""

import itertools
import os
import shutil
from pathlib import Path

import pytest

from swerm.errors import UserError
from swerm.outputs import Occupied, Output, finished_work, kinds, remove

FORMAT1 = Path(__file__).parents[1] / "format1"


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def names(folder):
    return sorted(path.name for path in folder.iterdir())


def visible(folder):
    return {name: data for name, data in contents(folder).items() if not name.startswith(".")}


def model_files(key):
    return {name: f"{name} of {key}".encode() for name in ("swerm.json", "config.json", "README.md", f"only/{key}")}


def write_model(folder, key, **options):
    with Output(folder, kinds.MODEL, key, **options) as out:
        if not out.finished:
            for name, data in model_files(key).items():
                (out.staging / name).parent.mkdir(exist_ok=True)
                (out.staging / name).write_bytes(data)
            out.commit()


def refusal(folder, key="new", kind=kinds.MODEL, **options):
    """The cause of the refusal, which changed nothing."""
    before = contents(folder.parent)
    with pytest.raises(Occupied, match="--overwrite") as caught, Output(folder, kind, key, **options):
        pass
    assert contents(folder.parent) == before
    return caught.value.cause


def test_other_work_is_refused_replaced_or_set_aside(tmp_path):
    out = tmp_path / "model"
    write_model(out, "a")
    (out / "notes.txt").write_bytes(b"mine")
    write_model(out, "a")
    assert refusal(out) == "other work"
    write_model(out, "b", other="replace")
    assert visible(out) == model_files("b") | {"notes.txt": b"mine"}
    write_model(out, "c", other="set aside")
    assert visible(out) == model_files("c") | {"notes.txt": b"mine"}
    assert visible(tmp_path / "model.earlier-1") == model_files("b")
    assert finished_work(tmp_path / "model.earlier-1", kinds.MODEL).key == "b"


def test_the_record_is_the_same_at_any_place_and_after_any_history(tmp_path):
    write_model(tmp_path / "one", "b")
    write_model(tmp_path / "two", "a")
    write_model(tmp_path / "two", "b", other="replace")
    assert contents(tmp_path / "one") == contents(tmp_path / "two")


def test_a_file_that_the_user_edited_is_theirs(tmp_path):
    out = tmp_path / "model"
    write_model(out, "a")
    (out / "README.md").write_bytes(b"my card")
    (out / "only/a").write_bytes(b"ONLY/A OF A")
    write_model(out, "b", other="replace")
    assert visible(out) == model_files("b") | {"README.md": b"my card", "only/a": b"ONLY/A OF A"}
    (out / "config.json").write_bytes(b"CONFIG.JSON OF B")
    assert refusal(out, other="replace") == "user's file"
    write_model(out, "c", other="set aside")
    assert (tmp_path / "model.earlier-1/config.json").read_bytes() == b"CONFIG.JSON OF B"


def test_a_folder_of_the_users_is_not_moved_into(tmp_path):
    (tmp_path / "model/checkpoints").mkdir(parents=True)
    (tmp_path / "model/checkpoints/epoch-3.pt").write_bytes(b"mine")
    assert refusal(tmp_path / "model", other="replace") == "user's file"


@pytest.mark.parametrize("road", ["itself", "link", "folder of links", "one file"])
def test_an_input_is_never_replaced(tmp_path, road):
    out = tmp_path / "model"
    write_model(out, "a")
    (tmp_path / "link").symlink_to(out)
    (tmp_path / "folder of links").mkdir()
    (tmp_path / "folder of links/config.json").symlink_to(out / "config.json")
    given = {"itself": out, "one file": out / "config.json"}.get(road, tmp_path / road)
    for other in ("replace", "set aside"):
        assert refusal(out, inputs=["owner/name", None, given], other=other) == "input"


def test_a_second_writer_is_refused_and_a_failed_run_leaves_nothing(tmp_path):
    (tmp_path / "link").symlink_to(tmp_path / "new/model")
    with Output(tmp_path / "new/model", kinds.MODEL, "a"), pytest.raises(Occupied) as caught:
        write_model(tmp_path / "link", "b")
    assert caught.value.cause == "busy"
    assert names(tmp_path) == ["link"]


def test_a_growing_file_resumes_only_the_same_work(tmp_path):
    path = tmp_path / "scores.jsonl"
    with Output(path, kinds.SCORES, "a") as out:
        out.grow().write_text("1\n")
    assert refusal(path, kind=kinds.SCORES) == "other work"
    for _ in range(2):
        with Output(path, kinds.SCORES, "a") as out:
            assert out.grow().read_text() == "1\n"
            out.commit()
    assert refusal(path, kind=kinds.PREDICTIONS, other="replace") == "other work"
    with Output(path, kinds.SCORES, "b", other="replace") as out:
        assert not out.grow().exists()
        out.grow().write_text("2\n")
    path.write_text("3\n")
    assert refusal(path, "b", kinds.SCORES, other="replace") == "user's file"


def test_work_without_a_record_is_recognised(tmp_path):
    copy = Path(shutil.copytree(FORMAT1, tmp_path / "copy"))
    for name, kind in (("model", kinds.MODEL), ("dataset/default", kinds.SHARDS), ("dataset/pool", kinds.POOL)):
        assert finished_work(copy / name, kind).files.keys() == contents(copy / name).keys()
    assert refusal(copy / "model") == "other work"
    assert refusal(copy / "store", kind=kinds.POOL, other="replace") == "user's file"
    with (copy / "model/README.md").open("a") as card:
        card.write("\nMy own words.\n")
    remove(copy / "model", kinds.MODEL)
    assert names(copy / "model") == ["README.md"]


def test_a_record_cannot_name_a_file_elsewhere(tmp_path):
    (tmp_path / ".swerm-model").write_text('{"format":1,"kind":"model","finished":{"key":"","files":{"../x":null}}}')
    with pytest.raises(UserError, match="damaged"):
        write_model(tmp_path, "a", other="replace")


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("other", ["replace", "set aside"])
def test_a_kill_at_any_step_loses_nothing(tmp_path, other):
    def write_until_killed(out, steps):
        def counted(function):
            return lambda *args, **options: os._exit(9) if next(left) == 0 else function(*args, **options)

        left = itertools.count(steps, -1)
        for name in ("rename", "replace", "unlink", "rmdir", "mkdir"):
            setattr(os, name, counted(getattr(os, name)))
        write_model(out, "b", other=other)
        os._exit(0)

    write_model(tmp_path / "calm", "b")
    for steps in itertools.count():
        out = tmp_path / str(steps) / "model"
        write_model(out, "a")
        if (child := os.fork()) == 0:
            try:
                write_until_killed(out, steps)
            finally:
                os._exit(1)
        code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        assert code in (0, 9)
        if (out / "swerm.json").exists():
            assert visible(out) in (model_files("a"), model_files("b"))
        write_model(out, "b", other=other)
        assert contents(out) == contents(tmp_path / "calm")
        if other == "set aside":
            assert names(out.parent) == ["model", "model.earlier-1"]
            assert visible(out.with_name("model.earlier-1")) == model_files("a")
        if code == 0:
            break
    assert steps > 10
