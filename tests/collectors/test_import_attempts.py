"""A verdict and a patch go to the attempt that they belong to, however a scaffold lays out its logs."""

from itertools import permutations

import pytest

from swerm.store import Store
from tests.collectors import samples
from tests.collectors.runs import (
    SUBMITTED,
    atif,
    by_task,
    claude,
    claude_step,
    contents,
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
OTHER = "owner__repo-2"
CALL_LOG = {"messages": talk("ls"), "response": samples.RESPONSE, "kwargs": {}}


def openhands_row(time, patch):
    history = [samples.EVENTS[1] | {"timestamp": time}, *samples.EVENTS[2:]]
    return {"instance_id": NAME, "history": history, "test_result": {"git_patch": patch}}


def rollout(*events, **meta):
    items = [{"type": "response_item", "payload": item} for item in samples.ITEMS]
    marks = [{"type": "event_msg", "payload": event} for event in ({"type": "task_started"}, *events)]
    return lines([{"type": "session_meta", "payload": {"id": samples.LEAK} | meta}, *items, *marks])


@pytest.mark.parametrize("steps", [["."], *permutations(["output.jsonl", "llm_completions"]), ["llm_completions", "."]])
@pytest.mark.parametrize("report", [SOLVED | {"empty_patch_ids": [OTHER]}, None])
def test_the_logs_of_model_calls_beside_their_row_are_no_second_attempt(steps, report, tmp_path, store):
    calls = {f"llm_completions/{name}/m-1700000001.5.json": CALL_LOG for name in (NAME, OTHER)}
    run = write_files(tmp_path / "r", calls | {"output.jsonl": openhands_row("noon", "+x")})
    if report:
        write_files(run, {"report.json": report})
    for step in steps:
        assert not imported(store, run / step).ledger.faults
    assert by_task(store) == {NAME: ("+x", report and True), OTHER: (None, None)}


@pytest.mark.parametrize("steps", [["."], ["output.critic_attempt_1.jsonl", "output.jsonl"]])
def test_a_first_try_that_made_no_patch_does_not_take_that_of_the_second(steps, tmp_path, store):
    files = {
        "output.critic_attempt_1.jsonl": openhands_row("noon", ""),
        "output.jsonl": openhands_row("night", "+x"),
        "output.swebench.jsonl": predictions({NAME: "+x"}),
    }
    run = write_files(tmp_path / "r", files)
    for step in steps:
        imported(store, run / step)
    assert sorted(found.patch or "" for found, _ in stored(store)) == ["", "+x"]


@pytest.mark.parametrize(
    "report",
    [
        {"resolved_ids": [OTHER], "unresolved_ids": [], "empty_patch_ids": [NAME]},
        {"resolved": [OTHER], "no_generation": [NAME]},
        {NAME: {"resolved": False, "patch_exists": False}},
    ],
)
@pytest.mark.parametrize(("patch", "resolved"), [("", False), ("+x", None)])
def test_a_report_that_saw_no_patch_does_not_fail_a_rerun_that_has_one(report, patch, resolved, tmp_path, store):
    files = {f"{NAME}.traj": traj("ls", submission=patch, **SUBMITTED), "report.json": report}
    imported(store, write_files(tmp_path / "r", files))
    assert by_task(store) == {NAME: (patch, resolved)}


@pytest.mark.parametrize(
    "name", [f"{NAME}.sample1.traj", f"{NAME}_seed3.traj.json", f"{NAME}_0.traj", f"{NAME}/last_mini_run.traj.json"]
)
def test_a_traj_file_with_more_or_less_in_its_name_finds_its_task(name, tmp_path, store):
    files = {name: traj("ls", submission="+x", **SUBMITTED), "results.json": {"resolved": [NAME]}}
    imported(store, write_files(tmp_path / "r", files))
    assert by_task(store) == {NAME: ("+x", True)}


@pytest.mark.parametrize("name", ["session.json", "17.traj"])
def test_a_list_of_successes_does_not_fail_an_attempt_whose_task_it_could_not_have_named(name, tmp_path, store):
    imported(store, write_files(tmp_path / "r", {name: talk("ls"), "results.json": {"resolved": [NAME]}}))
    assert [resolved for _, resolved in stored(store)] == [None]


ENDED_FROM_OUTSIDE = {
    "a gateway's budget": {
        "output.jsonl": openhands_row("noon", "")
        | {"error": "BadRequestError: Budget has been exceeded! Current cost: 1000.2, Max budget: 1000.0"}
    },
    "a key's budget": {f"{NAME}.traj": traj("ls", exit_status="BudgetExceededError")},
    "the whole run's budget": {f"{NAME}.traj": traj("ls", exit_status="TotalCostLimitExceededError")},
    "codex, with its error": {f"{NAME}.jsonl": rollout({"type": "task_complete", "error": {"message": "At capacity"}})},
    "codex, with no answer": {f"{NAME}.jsonl": rollout({"type": "task_complete", "last_agent_message": None})},
    "plain chat": {"rows.jsonl": {"instance_id": NAME, "messages": talk("ls"), "exit_status": "RateLimitError"}},
    "claude code, converted": {
        f"{NAME}.json": atif("ls")
        | {"steps": [*atif("ls")["steps"], {"source": "agent", "model_name": "<synthetic>", "message": "API Error"}]}
    },
    "claude code in a trial": {
        "t/result.json": harbor_result(NAME, 0),
        "t/agent/trajectory.json": atif("ls"),
        "t/agent/sessions/projects/-app/s.jsonl": lines(
            [claude("user", "x"), *claude_step("ls"), claude("assistant", "API Error: 529", isApiErrorMessage=True)]
        ),
    },
    "mini-swe-agent in a trial": {
        "t/result.json": harbor_result(NAME, 0),
        "t/agent/trajectory.json": atif("ls"),
        "t/agent/mini-swe-agent.trajectory.json": {"messages": talk("ls"), "info": {"exit_status": "RateLimitError"}},
    },
}


@pytest.mark.parametrize("name", ENDED_FROM_OUTSIDE)
def test_an_attempt_that_was_ended_from_outside_is_no_negative(name, tmp_path, store):
    imported(store, write_files(tmp_path / "r", ENDED_FROM_OUTSIDE[name] | {"report.json": FAILED}))
    ((found, resolved),) = stored(store)
    assert found.cut_short and resolved is None


ANSWERED = {"type": "task_complete", "last_agent_message": "Done."}
STREAM_AND_SESSION = {
    "codex": (lines(samples.CODEX_EXEC), rollout(ANSWERED)),
    "claude code": (
        lines([event for event in samples.CLAUDE_STREAM if event.get("message") != samples.BLOCKS[0]]),
        samples.SAMPLES["claude code"][0]["x.jsonl"],
    ),
}


@pytest.mark.parametrize("name", STREAM_AND_SESSION)
def test_a_stream_and_the_session_that_printed_it_are_one_row_with_the_request(name, tmp_path, store):
    files = dict(zip([f"{NAME}/stream.jsonl", f"{NAME}/session.jsonl"], STREAM_AND_SESSION[name], strict=True))
    imported(store, write_files(tmp_path / "whole/r", files | {"report.json": SOLVED}))
    assert [(found.task, resolved) for found, resolved in stored(store)] == [("TASK", True)]
    for number, order in enumerate(permutations(files)):
        in_steps = Store(tmp_path / f"store{number}", create=True)
        for file in order:
            imported(in_steps, write_files(tmp_path / f"{number}/r", {file: files[file], "report.json": SOLVED}))
        assert contents(in_steps) == contents(store)


def test_a_sub_agent_of_codex_is_no_attempt_of_its_own(tmp_path, store):
    child = rollout(ANSWERED, id="child", source={"subagent": "review"})
    files = {f"{NAME}/a.jsonl": rollout(ANSWERED), f"{NAME}/b.jsonl": child, "report.json": SOLVED}
    imported(store, write_files(tmp_path / "r", files))
    assert by_task(store) == {NAME: (None, True)}


def test_plain_chat_keeps_its_own_patch(tmp_path, store):
    rows = [
        {"instance_id": NAME, "messages": talk("ls"), "patch": patch, "resolved": patch == "+x"}
        for patch in ("+x", "+y")
    ]
    imported(store, write_files(tmp_path / "r", {"rows.jsonl": lines(rows)}))
    assert {found.patch: resolved for found, resolved in stored(store)} == {"+x": True, "+y": False}


@pytest.mark.parametrize("column", ["test_patch", "FAIL_TO_PASS", "base_commit", "problem_statement"])
def test_the_patch_of_a_row_that_was_joined_with_its_task_is_the_gold_one_and_is_left_out(column, tmp_path, store):
    row = {"instance_id": NAME, "messages": talk("ls"), "patch": "+gold", column: "x"}
    imported(store, write_files(tmp_path / "r", {"rows.jsonl": row}))
    assert by_task(store) == {NAME: (None, None)}


@pytest.mark.parametrize("verdicts", [(True, False), (False, True)])
def test_identical_rows_with_opposite_verdicts_get_neither(verdicts, tmp_path, store):
    rows = [{"instance_id": NAME, "messages": talk("ls"), "resolved": verdict} for verdict in verdicts]
    assert imported(store, write_files(tmp_path / "r", {"rows.jsonl": lines(rows)})).ledger.warnings
    assert by_task(store) == {NAME: (None, None)}


def test_a_chat_is_not_stored_without_the_messages_of_a_role_that_is_unknown(tmp_path, store):
    messages = [*talk("ls"), {"role": "observation", "content": "3 failed"}]
    done = imported(store, write_files(tmp_path / "r", {"rows.jsonl": {"messages": messages}}))
    assert "'observation'" in done.ledger.omissions[0].reason and done.ledger.faults and not stored(store)
