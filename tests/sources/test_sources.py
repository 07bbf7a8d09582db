import json
import shlex
import subprocess
from pathlib import Path

import pytest

from benchmarks.common import peer_python, write_jsonl
from swerm.errors import UserError
from swerm.labelers.runners import RUNNERS
from swerm.sources import load_tasks, to_task
from swerm.support.files import read_rows
from tests.factories import diff

ROW = {
    "instance_id": "Owner__Name-1",
    "repo": "Owner/Name",
    "patch": diff({"a.py": "1\n"}, {"a.py": "2\n"}),
    "test_patch": diff({"tests/gone.py": "1\n"}, {"tests/gone.py": None, "tests/a b.py": "2\n", "tests/x.json": "3\n"}),
    "FAIL_TO_PASS": '["t"]',
    "PASS_TO_PASS": None,
    "docker_image": "own",
    "install_config": {
        "test_cmd": "pytest -rA",
        "log_parser": None,
        "install": None,
        "env_vars": {"A": "b c", "D": None},
    },
}


def test_a_users_own_row_with_nulls():
    task = to_task(ROW)
    assert (task.repo, task.command, task.install) == ("owner/name", "pytest -rA 'tests/a b.py'", "")
    assert "A='b c'" in task.setup and "D=" not in task.setup


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ("/opt/x/bin:$PATH", "/opt/x/bin:/usr/bin:/bin"),
        ("${FIRST}x ${UNSET:-or this}${UNSET:+:$UNSET}", "1x or this"),
        ("\\$PATH costs $5 $", "$PATH costs $5 $"),
        ("$(echo no) `echo no` ${UNSET:-$(echo no)} 'a' \"b\"\n*", None),
    ],
)
def test_env_vars_expand_other_variables_and_run_nothing(value, expected):
    task = to_task(ROW | {"install_config": {"test_cmd": "true", "env_vars": {"FIRST": 1, "PATH": value}}})
    script = f'{task.setup}\nprintf %s "$PATH"'
    assert subprocess.check_output(["/bin/bash", "-c", script], env={"PATH": "/usr/bin:/bin"}, text=True) == (
        expected or value
    )


@pytest.mark.parametrize(
    ("source", "test", "is_read"),
    [
        ("src/a.cpp", "Parser::reads_a_line", False),
        ("src/A.java", "org.acme.ATest::reads", False),
        ("a/b.py", "tests/test_b.py::test_reads", True),
        ("a/b.py", "docs/usage.rst::usage.rst", True),
    ],
)
def test_a_smith_row_is_not_taken_for_pytests_by_the_colons_in_its_names(tmp_path, source, test, is_read):
    row = {"instance_id": "a__b.0123abcd.x", "repo": "swesmith/a__b.0123abcd", "FAIL_TO_PASS": [test]}
    row["patch"] = diff({source: "1\n"}, {source: "2\n"})
    found = load_tasks(str(write_jsonl(tmp_path / "t.jsonl", [row])))
    assert (bool(found.tasks), any("only the Python, Go and Rust" in reason for reason in found.refused.values())) == (
        is_read,
        not is_read,
    )


def test_a_gym_fix_that_adds_a_dependency_gets_it_installed(data):
    tasks = load_tasks(str(data / "tasks/rows/swe-gym.jsonl.zst")).tasks
    adds_one = tasks["iterative__dvc-6525"]
    assert '+    "aiohttp-retry' in adds_one.gold_patch
    assert shlex.split(adds_one.install)[4:6] == ["-e", ".[tests,dev,all_remotes,all,testing]"]
    # The fork itself installs dask without its dependencies.
    assert {task.repo for task in tasks.values() if "--no-deps" in task.install} == {"dask/dask"}


def test_rebench_v2_runs_its_own_commands_in_its_own_folder():
    config = {"test_cmd": ["make", "pytest -rA"], "install": ["pip install ."], "log_parser": "parse_log_pytest"}
    task = to_task(
        ROW | {"docker_image": None, "image_name": "docker.io/v2/x:1", "language": "python", "install_config": config}
    )
    assert (task.image, task.workdir, task.command, task.install) == (
        "docker.io/v2/x:1",
        "/Name",
        "make\npytest -rA",
        "",
    )


def test_bad_rows_are_refused_by_name_and_the_rest_is_read(tmp_path):
    bad = {
        "a": {"FAIL_TO_PASS": "[oops"},
        "b": {"FAIL_TO_PASS": [1]},
        "c": {"docker_image": None},
        "d": {"install_config": None},
    }
    found = load_tasks(
        str(write_jsonl(tmp_path / "t.jsonl", [ROW, *(ROW | {"instance_id": n} | v for n, v in bad.items())]))
    )
    assert (list(found.tasks), list(found.refused)) == (["Owner__Name-1"], list(bad))
    with pytest.raises(UserError, match="does not exist"):
        load_tasks(str(tmp_path / "absent.jsonl"))


def test_every_real_row_becomes_a_task(data):
    sets = [load_tasks(str(path)) for path in sorted((data / "tasks/rows").iterdir())]
    assert [(len(found.tasks), found.refused) for found in sets] == [(n, {}) for n in (500, 295, 23, 59, 4)]
    assert all(task.parser in RUNNERS and task.repo for found in sets for task in found.tasks.values())


@pytest.mark.parametrize("name", ["swe-bench-verified", "swe-smith", "swe-smith-format-debug-gym"])
@pytest.mark.slow
def test_images_and_commands_are_those_of_the_official_harnesses(data, name):
    rows = [dict(row) for row in read_rows(data / f"tasks/rows/{name}.jsonl.zst")]
    oracle = [peer_python("swesmith"), Path(__file__).with_name("oracle.py")]
    answers = subprocess.check_output(
        oracle, input="".join(json.dumps(row) + "\n" for row in rows), text=True
    ).splitlines()
    for row, official in zip(rows, map(json.loads, answers), strict=True):
        task = to_task(row)
        # A row's own namespace is kept; the harness has moved the same images to another.
        assert task.image.replace("jyangballin/", "swebench/") == official["image"]
        deleted = {
            line[6:] for line in row.get("test_patch", "").replace("\n+++ /dev/null", "\0").split("\n") if "\0" in line
        }
        expected = [word for word in shlex.split(official["command"]) if f"{word}\0" not in deleted]
        assert shlex.split(task.command) == expected, row["instance_id"]
        if "eval_script" in official:
            assert (task.install, type(RUNNERS[task.parser])) == (
                official["install"],
                type(RUNNERS[official["parser"]]),
            )
            scripted = to_task(row | {"eval_script": official["eval_script"], "log_parser": official["parser"]})
            assert (scripted.command, scripted.install) == (official["command"], official["install"])
            assert ("locale-gen" in scripted.setup) == ("locale-gen" in task.setup)
