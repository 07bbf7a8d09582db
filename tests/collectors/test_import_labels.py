"""A trajectory is a negative only if the agent had its chance and its work was judged."""

import pytest

from swerm.collectors.imports.formats.endings import why_cut_short
from swerm.records import Label
from swerm.store import index
from tests.collectors import samples
from tests.collectors.runs import (
    SUBMITTED,
    atif,
    by_task,
    claude,
    claude_step,
    harbor_result,
    imported,
    predictions,
    stored,
    talk,
    traj,
)
from tests.collectors.samples import NAME, lines
from tests.factories import write_files

SOLVED = {"resolved_ids": [NAME], "unresolved_ids": []}
FAILED = {"resolved_ids": [], "unresolved_ids": [NAME]}
WITHOUT_PATCH = {
    "swe-agent": traj("ls", **SUBMITTED),
    "mini": {"messages": talk("ls"), "info": {"exit_status": "Submitted"}},
    "openhands": {"instance_id": NAME, "history": samples.EVENTS, "test_result": {}},
    "r2e": {"problem_statement": "x", "trajectory_steps": [{"action": "ls"}], "ds": {"instance_id": NAME}},
    "nebius": {"instance_id": NAME, "trajectory": samples.NEBIUS, "target": True},
    "rebench": {"instance_id": NAME, "trajectory": talk("ls"), "trajectory_id": "t", "resolved": 1},
    "swe-gym": {"instance_id": NAME, "messages": talk("ls"), "run_id": "r", "test_result": {}, "resolved": True},
}


@pytest.mark.parametrize("name", WITHOUT_PATCH)
def test_a_missing_patch_is_unknown_until_its_prediction_arrives_and_the_verdict_stands(name, tmp_path, store):
    run = write_files(tmp_path / "r", {f"{NAME}.traj": WITHOUT_PATCH[name], "report.json": SOLVED})
    imported(store, run)
    assert by_task(store) == {NAME: (None, True)}
    imported(store, write_files(run, {"all_preds.jsonl": predictions({NAME: "+x"})}))
    assert by_task(store) == {NAME: ("+x", True)}
    imported(store, write_files(run, {"all_preds.jsonl": None, "report.json": None}))
    assert by_task(store) == {NAME: ("+x", True)}


def test_a_resolved_attempt_with_an_empty_patch_is_reported_and_keeps_its_verdict(tmp_path, store, swerm):
    run = write_files(tmp_path / "r", {f"{NAME}.traj": traj("ls", submission="", **SUBMITTED), "report.json": SOLVED})
    assert f"{NAME}.traj: it is resolved, but its patch is empty" in swerm("import", run, "--store", store.location).err
    assert by_task(store) == {NAME: (None, True)}


@pytest.mark.parametrize("second", [f"again/{NAME}.json", "other_preds.jsonl"])
def test_a_prediction_that_may_be_another_attempts_is_not_attached(second, tmp_path, store):
    files = {f"{NAME}.json": talk("ls"), "preds.jsonl": predictions({NAME: "+x"})}
    extra = {f"{NAME}.2.json": talk("pwd")} if "again" in second else {second: predictions({NAME: "+y"})}
    done = imported(store, write_files(tmp_path / "r", files | extra))
    assert {found.patch for found, _ in stored(store)} == {None} and done.ledger.warnings


@pytest.mark.parametrize(
    "status",
    [
        *("submitted", "Submitted", "submit", "agent", "submitted (exit_cost)", "exit_context", "exit_format"),
        *("exit_forfeit", "submitted (exit_command_timeout)", "LimitsExceeded", "ContextWindowExceededError"),
        *("TimeExceeded", "RepeatedFormatError", "AgentTimeoutError", "abs_step_limit", "token_limit"),
        *("traj_time_limit", "MaxIterationsReached", "RuntimeError: Agent reached maximum budget"),
        *("AgentStuckInLoopError", "error_max_turns", "Prompt is too long"),
    ],
)
def test_an_agents_own_limit_is_not_cut_short(status):
    assert not why_cut_short(status)


CUT_SHORT = {
    **{
        status: {f"{NAME}.traj": traj("ls", exit_status=status, submission="+x")}
        for status in ("exit_api", "early_exit", "submitted (exit_error)", "exit_environment_error")
    },
    **{
        status: {f"{NAME}.traj.json": {"messages": talk("ls"), "info": {"exit_status": status, "submission": ""}}}
        for status in ("RateLimitError", "APITimeoutError", "KeyboardInterrupt", "AnErrorOfTomorrow", "")
    },
    "no end": {f"{NAME}.traj": traj("ls")},
    "openhands": {"o.jsonl": {"instance_id": NAME, "history": samples.EVENTS, "error": "Maximum retries (3) reached"}},
    "r2e": {"r.jsonl": WITHOUT_PATCH["r2e"] | {"exit_reason": "llm_query_error", "reward": 0}},
    "harbor": {"t/agent/trajectory.json": atif("ls"), "t/result.json": harbor_result(NAME, 0, "DaytonaError")},
    "terminal-bench": {
        "t/agent-logs/x.json": samples.EVENTS,
        "t/results.json": {"task_id": NAME, "is_resolved": False, "failure_mode": "unknown_agent_error"},
    },
    "claude code": {
        f"{NAME}.jsonl": lines(
            [claude("user", "x"), *claude_step("ls"), claude("assistant", "API Error: 529", isApiErrorMessage=True)]
        )
    },
    "codex failed": {f"{NAME}.jsonl": lines([*samples.CODEX_EXEC[:-1], {"type": "turn.failed", "error": {}}])},
    "codex running": {f"{NAME}.jsonl": lines(samples.CODEX_EXEC[:-1])},
    "gemini": {f"{NAME}.json": samples.GEMINI | {"messages": [*samples.GEMINI_MESSAGES, {"type": "error"}]}},
    "cursor": {f"{NAME}.jsonl": lines([*samples.CURSOR[:-1], {"type": "turn_ended", "status": "aborted"}])},
    "stream": {f"{NAME}.jsonl": lines([*samples.CLAUDE_STREAM[:-1], samples.RESULT | {"is_error": True}])},
}


@pytest.mark.parametrize("name", CUT_SHORT)
def test_an_attempt_that_was_cut_short_is_no_negative(name, tmp_path, store):
    imported(store, write_files(tmp_path / "r", CUT_SHORT[name] | {"report.json": FAILED}))
    ((found, resolved),) = stored(store)
    assert found.cut_short and resolved is None


@pytest.mark.parametrize(
    "report",
    [
        {"resolved": ["a__b-9"], "no_logs": [NAME]},
        {"resolved": ["a__b-9"], "generated": ["a__b-9"]},
        {"resolved_ids": ["a__b-9"], "unresolved_ids": [], "incomplete_ids": [NAME]},
    ],
)
def test_work_that_was_not_judged_is_no_negative_and_loses_an_earlier_verdict(report, tmp_path, store):
    run = write_files(tmp_path / "r", {f"{NAME}.traj": traj("ls", submission="", **SUBMITTED), "report.json": FAILED})
    imported(store, run)
    assert by_task(store) == {NAME: ("", False)}
    imported(store, write_files(run, {"report.json": report}))
    assert by_task(store) == {NAME: ("", None)}


def test_a_verdict_from_a_given_file_survives_an_import_without_it(tmp_path, store):
    files = {f"r/{NAME}.traj": traj("ls", submission="+x", **SUBMITTED), "again.json": SOLVED}
    write_files(tmp_path, files | {"r/report.json": {"resolved_ids": ["a__b-9"], "error_ids": [NAME]}})
    imported(store, tmp_path / "r", results=str(tmp_path / "again.json"))
    imported(store, tmp_path / "r")
    assert by_task(store) == {NAME: ("+x", True)}


def test_our_label_is_withdrawn_when_the_patch_changes_and_kept_when_only_the_name_does(tmp_path, store):
    run = write_files(
        tmp_path / "r", {f"{NAME}.traj": traj("ls", **SUBMITTED), "preds.jsonl": predictions({NAME: "+x"})}
    )
    imported(store, run)
    store.add([Label(index.trajectories(store)["id"][0], False, grader=1, basis="b")])
    imported(store, run, policy="named")
    assert by_task(store) == {NAME: ("+x", False)}
    imported(store, write_files(run, {"preds.jsonl": predictions({NAME: "+y"})}))
    assert index.labelled(store, "policy").select("resolved", "basis", "policy").rows() == [(None, "", "named")]


@pytest.mark.parametrize("place", ["", "r/"])
@pytest.mark.parametrize(("judged", "label"), [("+mine\n", True), ("+another agent's", None)])
def test_a_verdict_that_comes_with_a_patch_goes_only_to_that_patch(place, judged, label, tmp_path, store):
    row = {"instance_id": NAME, "model_patch": judged, "resolved": True}
    files = {f"r/{NAME}.traj": traj("ls", submission="+mine", **SUBMITTED), f"{place}preds.jsonl": lines([row])}
    imported(store, write_files(tmp_path / "runs", files))
    assert by_task(store) == {NAME: ("+mine", label)}
