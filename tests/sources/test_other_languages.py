"""The sources whose tasks are not only Python's."""

import re

import pytest

from benchmarks.common import write_jsonl
from swerm.diffs import parse_diff
from swerm.labelers.runners import RUNNERS, refusal
from swerm.labelers.runners.python import PYTHON
from swerm.sources import load_tasks, to_task
from swerm.sources.rows import PYTHON_PARSERS
from swerm.support.files import read_rows
from tests.factories import diff

MULTILINGUAL = "tasks/multilingual/swe-bench-multilingual.parquet"
ROW = {
    "instance_id": "Owner__Name-1",
    "repo": "Owner/Name",
    "patch": diff({"a.go": "1\n"}, {"a.go": "2\n"}),
    "test_patch": diff({"a.go": "1\n"}, {"a_test.go": "2\n"}),
    "FAIL_TO_PASS": ["TestA"],
}
LIVE = ROW | {"test_cmds": ["go test -v ./... >log"], "print_cmds": ["cat log"], "log_parser": "def parser(log): ..."}
V2 = ROW | {"image_name": "v2/name:1", "install_config": {"test_cmd": ["go test -v"], "log_parser": "parse_log_gotest"}}


def test_multilinguals_images_builds_and_commands_are_those_of_swebench(data):
    from swebench.harness.utils import make_test_spec

    found = load_tasks(str(data / MULTILINGUAL))
    assert (len(found.tasks), found.refused) == (300, {})
    for row in read_rows(data / MULTILINGUAL):
        task, spec = found.tasks[row["instance_id"]], make_test_spec(dict(row))
        after_test_patch = spec.eval_script.split("\nEOF_114329324912\n")[-1]
        build, tests, _ = re.split(r"(?m)^.*>>>>> (?:Start|End) Test Output.*\n", after_test_patch)
        # swebench adds a line that records the exit code, and two rows turn the shell's trace off.
        tests = re.sub(r"(?m)^SWEBENCH_TEST_EXIT_CODE=.*\n", "", tests)
        build = build.replace("{ set +x; } 2>/dev/null\n", "")
        assert task.image == spec.image
        assert task.build.replace(" || true", "") == build.strip(), task.instance_id
        assert task.command.removeprefix("set -x\n") == tests.strip(), task.instance_id
        assert (task.setup, task.install, refusal(task.parser)) == ("", "", "")
        assert (set(task.fail_to_pass), set(task.pass_to_pass)) == (set(spec.FAIL_TO_PASS), set(spec.PASS_TO_PASS))


def test_where_swebench_picks_a_parser_by_the_tasks_id_we_pick_the_same(data):
    from swebench.harness.log_parsers import PARSER_REGISTRY
    from swebench.harness.utils import make_test_spec

    log = "✓ jest\n[PASSED] jest_json\nminitest.  = 0.1 s = .\ncucumber ...\n"
    rows = [dict(row) for row in read_rows(data / MULTILINGUAL) if re.search("jekyll|immutable", row["log_parser"])]
    assert len(rows) == 7
    for row in rows:
        assert list(PARSER_REGISTRY[row["log_parser"]](log, make_test_spec(row))) == [to_task(row).parser]


def test_no_real_fix_is_only_what_a_runner_takes_for_tests_or_build_output(data):
    for task in load_tasks(str(data / MULTILINGUAL)).tasks.values():
        files = RUNNERS[task.parser].files
        paths = [change.path for change in parse_diff(task.gold_patch)]
        assert not all(files.is_test(path) or files.is_settings(path) or files.is_built(path) for path in paths)


def test_only_a_step_that_fetches_or_cleans_may_fail(data):
    assert load_tasks(str(data / MULTILINGUAL)).tasks["redis__redis-10068"].build == "make distclean || true\nmake"


def test_test_files_are_appended_to_the_command_only_for_python():
    assert {name for name, runner in RUNNERS.items() if runner.files is PYTHON} <= PYTHON_PARSERS
    for parser, runner in RUNNERS.items():
        config = {"test_cmd": "run", "log_parser": f"parse_log_{parser}"}
        task = to_task(ROW | {"docker_image": "own", "install_config": config})
        assert task.command == ("run a_test.go" if runner.files is PYTHON else "run")


def test_a_python_row_of_swe_bench_live_runs_its_own_commands_in_the_official_image():
    task = to_task(ROW | {"test_cmds": ["pytest -rA"], "log_parser": "pytest"})
    assert (task.image, task.command, task.parser, task.build) == (
        "starryzhang/sweb.eval.x86_64.owner_1776_name-1:latest",
        "pytest -rA",
        "pytest",
        "",
    )


@pytest.mark.parametrize(
    ("source", "repo", "listed", "expected"),
    [
        ("a.go", "a__b", "TestA/case", ("go test -v ./...", "gotest", "TestA/case")),
        ("src/lib.rs", "a__b", "parser::tests::reads", ("cargo test --verbose", "cargo", "parser::tests::reads")),
        ("src/lib.rs", "rust-lang__mdBook", "src/lib.rs - read (line 3)", ("cargo test --workspace --verbose", "cargo", "src/lib.rs - read")),
    ],
)  # fmt: skip
def test_swe_smiths_go_and_rust_rows_are_told_by_their_bug(source, repo, listed, expected):
    row = {"instance_id": f"{repo}.0123abcd.x", "repo": f"swesmith/{repo}.0123abcd", "FAIL_TO_PASS": [listed]}
    task = to_task(row | {"patch": diff({source: "1\n"}, {source: "2\n"})})
    assert (task.command, task.parser, *task.fail_to_pass) == expected
    assert task.test_files == task.hidden_files == ()


def test_what_no_runner_covers_is_refused_by_name(tmp_path):
    rows = {
        "go": V2 | {"language": "go"},
        "live": LIVE,
        "ocaml": V2 | {"language": "ocaml"},
        "c#": LIVE | {"test_cmds": ["dotnet test"]},
        "Windows": LIVE | {"docker_image": "starryzhang/sweb.eval.win.x"},
        "fail_only": ROW | {"eval_script": "true", "eval_type": "fail_only"},
    }
    path = write_jsonl(tmp_path / "tasks.jsonl", [row | {"instance_id": name} for name, row in rows.items()])
    found = load_tasks(str(path))
    assert list(found.tasks) == ["go", "live"]
    assert [name for name, reason in found.refused.items() if name in reason] == list(rows)[2:]
