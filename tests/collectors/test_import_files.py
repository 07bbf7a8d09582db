"""Every file is accounted for, and read whole."""

import io
import json
import lzma
import os
import shutil
import tempfile
import time
import zipfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from swerm.messages import conversation
from swerm.prompt import Renderer
from swerm.records import Label, Message, Retirement
from swerm.store import TABLES, Store, index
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
    openhands_events,
    predictions,
    stored,
    talk,
    traj,
)
from tests.collectors.samples import NAME, lines
from tests.factories import fill, hashes, trajectory, write_files

GOOD = traj("ls", submission="+x", **SUBMITTED)
FORMAT1 = Path(__file__).parents[1] / "format1"


def zipped(files):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in files.items():
            archive.writestr(name, content if isinstance(content, str | bytes) else json.dumps(content))
    return buffer.getvalue()


# Groups of files, each file with its right fate. None stands for a member of an archive.
GROUPS = [
    {"a__b-1.traj": (GOOD, "imported"), "report.json": ({"resolved": ["a__b-1"]}, "companions")},
    {"a__b-2.jsonl.xz": (lzma.compress(lines(talk("ls")).encode()), "imported")},
    {"a__b-3.json": (talk("ls"), "imported"), "preds.jsonl": (predictions({"a__b-3": "+x"}), "companions")},
    {"logs/a__b-9/report.json": ({"a__b-9": {"resolved": True}}, "not_read")},
    {"run.log": ("text", "not_read"), "config.json": ({"a": 1}, "not_read"), "empty.jsonl": ("", "not_read")},
    {"cut.traj": ("{", "not_read"), "cut.jsonl.xz": (lzma.compress(b"{}" * 99)[:30], "not_read")},
    {"rows.jsonl": (lines([{"messages": talk("pwd")}, {"a": 1}]) + "{", "imported")},
    {"request.json": ({"litellm_call_id": "c", "messages": talk("ls")}, "not_read")},
    {"no-step.json": (talk(), "not_read"), "no-task.json": (talk("ls")[1:], "not_read")},
    {"bad.zip": ("no zip", "not_read")},
    {
        "outer.zip": (zipped({"inner.zip": zipped({"a__b-4.traj": GOOD, "notes.txt": "x"})}), "companions"),
        "outer.zip/inner.zip": (None, "companions"),
        "outer.zip/inner.zip/a__b-4.traj": (None, "imported"),
        "outer.zip/inner.zip/notes.txt": (None, "not_read"),
    },
    {
        "sum__x/agent/trajectory.json": (atif("ls"), "imported"),
        "sum__x/agent/own.json": (talk("ls"), "companions"),
        "sum__x/result.json": (harbor_result("sum", 1), "companions"),
    },
    {
        f"c/event-{number:05}-x.json": (event, "companions" if number else "imported")
        for number, event in enumerate(samples.SDK_EVENTS)
    },
    {"lone/subagents/agent-1.jsonl": (lines(claude_step("ls", isSidechain=True)), "not_read")},
]


@given(st.sets(st.sampled_from(range(len(GROUPS))), min_size=1), st.booleans())
def test_every_file_is_imported_or_a_companion_or_named_as_not_read(chosen, archived):
    files = {f"run{number}/{name}": entry for number in chosen for name, entry in GROUPS[number].items()}
    on_disk = {name: content for name, (content, _) in files.items() if content is not None}
    with tempfile.TemporaryDirectory() as folder:
        top = Path(folder).resolve() / ("all.zip" if archived else "all")
        write_files(top.parent, {top.name: zipped(on_disk)}) if archived else write_files(top, on_disk)
        ledger = imported(f"{folder}/store", top).ledger
    fates = [(name, fate) for fate in ("imported", "companions", "not_read") for name in getattr(ledger, fate)]
    expected = [(f"{top}/{name}", fate) for name, (_, fate) in files.items()] + [(str(top), "companions")] * archived
    assert sorted(fates) == sorted(expected)
    assert ledger.not_read <= {omission.file for omission in ledger.omissions}


def test_links_are_followed_once_and_those_that_lead_nowhere_are_named(tmp_path, store, swerm):
    write_files(tmp_path, {f"elsewhere/{NAME}.traj": GOOD, "outside/a__b-2.traj": GOOD, "runs/notes.txt": ""})
    targets = {"linked": "../elsewhere", "twice": "../elsewhere", "loop": ".", "up": "..", "gone": "x", "self": "self"}
    for name, target in targets.items():
        (tmp_path / "runs" / name).symlink_to(target)
    os.mkfifo(tmp_path / "runs/pipe.json")
    done = swerm("import", tmp_path / "runs", "--store", store.location)
    assert list(by_task(store)) == [NAME] and done.code == 1
    assert all(f"runs/{name}" in done.err for name in ("twice", "loop", "up", "gone", "self", "pipe.json", "notes.txt"))


@pytest.mark.parametrize(("content", "code"), [({"seed": 1}, 0), ({"turns": talk("ls")}, 1)])
def test_an_unknown_file_is_named_and_fails_the_import_if_it_looks_like_an_agents_work(
    content, code, tmp_path, store, swerm
):
    files = {f"{NAME}.traj": GOOD, "other.json": content} | {f"{number}.log": "" for number in range(300)}
    done = swerm("import", write_files(tmp_path / "r", files), "--store", store.location)
    assert done.code == code and "other.json" in done.err and "300 .log files" in done.err
    assert len(done.err.splitlines()) == 2 and "1 imported, 0 companions, 301 not read" in done.out


def test_the_summary_has_a_line_for_each_run_and_one_model_is_one_policy(tmp_path, store, swerm):
    models = {"one/1": "@lab/m", "one/2": "lab/m", "two/3": "proxy/m"}
    files = {f"{name}.json": {"messages": talk(name), "model": model, "resolved": 1} for name, model in models.items()}
    runs = write_files(tmp_path / "runs", files)
    done = swerm("import", runs, "--store", store.location)
    assert "one, by lab/m: 2 trajectories, 2 new; 2 resolved" in done.out and "two, by proxy/m: 1 " in done.out
    assert "lab/m and proxy/m may be one model" in done.err
    done = swerm("import", runs, "--store", store.location, "--policy", "lab/m")
    assert "two, by lab/m: 1 trajectories, 0 new, 1 renamed;" in done.out and not done.err


def prompt_of(store, folder, files):
    imported(store, write_files(folder / "r", files))
    ((found, _),) = stored(store)
    return found.task, Renderer().render(found)[1]["content"]


SDK_CRASH = samples.SDK_EVENTS[3] | {"observation": {"content": [], "exit_code": 3}}


@pytest.mark.parametrize(
    "events", [openhands_events("make", 3), [*samples.SDK_EVENTS[:3], SDK_CRASH], samples.CODEX_EXEC]
)
def test_an_exit_code_that_is_kept_apart_from_the_output_reaches_the_prompt(events, tmp_path, store):
    assert "exit code 3" in prompt_of(store, tmp_path, {f"{NAME}.jsonl": lines(events)})[1]


@pytest.mark.parametrize("where", ["inline", "progress", "s/subagents/agent-1.jsonl", "agent-1.jsonl"])
def test_a_sub_agents_edits_reach_the_prompt_in_their_place(where, tmp_path, store):
    edits = claude_step("EDIT", isSidechain=True, timestamp="2")
    progress = [{"type": "progress", "data": {"type": "agent_progress", "message": line}} for line in edits]
    inside = {"inline": edits, "progress": progress}.get(where, [])
    session = [claude("user", "x"), *claude_step("FIRST", timestamp="1"), *inside, *claude_step("LAST", timestamp="3")]
    _, prompt = prompt_of(store, tmp_path, {"s.jsonl": lines(session)} | ({} if inside else {where: lines(edits)}))
    assert prompt.index("FIRST") < prompt.index("EDIT") < prompt.index("LAST")


def codex_item(role, said):
    return {"type": "response_item", "payload": {"type": "message", "role": role, "content": said}}


@pytest.mark.parametrize(
    "session",
    [
        [{"type": "new-kind"}, claude("user", "TASK"), *claude_step("ls")],
        [claude("user", "<command-name>/clear</command-name>"), claude("user", "TASK"), *claude_step("ls")],
        [claude("assistant", "How can I help?"), claude("user", "TASK"), *claude_step("ls")],
        [
            codex_item("user", "# AGENTS.md instructions for /a"),
            codex_item("user", "TASK"),
            codex_item("assistant", "x"),
        ],
        [{"observation": "error", "content": "starting"}, *samples.EVENTS],
    ],
)
def test_the_task_is_found_in_a_session_that_opens_with_something_else(session, tmp_path, store):
    assert prompt_of(store, tmp_path, {"s.jsonl": lines(session)})[0] == "TASK"


def test_a_trial_that_logs_each_request_is_one_attempt(tmp_path, store):
    logs = {
        f"t/t.1-of-1.r/agent-logs/episode-{number}/debug.json": {
            "litellm_call_id": "c",
            "messages": talk(*"abc"[:number]),
        }
        for number in range(3)
    }
    results = {"t/t.1-of-1.r/results.json": samples.TRIAL, "results.json": {"results": [samples.TRIAL]}}
    done = imported(store, write_files(tmp_path / "r", logs | results))
    assert [(len(found.messages), resolved) for found, resolved in stored(store)] == [(4, True)]
    assert {Path(name).parent.name for name in done.ledger.not_read} == {"episode-0", "episode-1"}


@pytest.mark.parametrize("source", ["store", "dataset"])
def test_a_store_or_a_pool_merges_whole_and_once(source, tmp_path, store):
    theirs = Store(shutil.copytree(FORMAT1 / source, tmp_path / "theirs"))
    imported(store, theirs.location)
    assert contents(store) == contents(theirs) and len(contents(store)) == 32
    assert (
        index.failed_controls(store)["instance_id"].to_list() == index.failed_controls(theirs)["instance_id"].to_list()
    )
    if source == "store":
        assert all(len(list(store.scan(kind))) >= len(list(theirs.scan(kind))) for kind in TABLES)
    before = hashes(store.location)
    imported(store, theirs.location)
    assert hashes(store.location) == before


def test_a_merge_keeps_held_out_marks_and_retirements_and_obeys_the_options(tmp_path, store):
    rows = [trajectory(f"a__b-{number}", held_out=number == 0) for number in range(3)]
    theirs = fill(Store(tmp_path / "theirs", create=True), [(row, True) for row in rows])
    theirs.add([Retirement(rows[2].id, "discarded")])
    theirs.add([Label(rows[1].id, False, grader=1)])
    fill(store, [(trajectory("a__b-0"), None)])
    imported(store, theirs.location, policy="named")
    found = sorted((row.instance_id, row.held_out, row.policy, resolved) for row, resolved in stored(store))
    assert found == [("a__b-0", True, "named", True), ("a__b-1", False, "named", False)]


@pytest.mark.parametrize("location", ["store", "."])
def test_a_store_is_never_imported_into_itself(location, tmp_path, swerm, monkeypatch):
    monkeypatch.chdir(write_files(tmp_path, {f"trajectories/{NAME}.traj": GOOD}))
    swerm("import", ".", "--store", location)
    before = hashes(location)
    done = swerm("import", ".", "--store", location)
    assert done.code == 0 and "1 trajectories, 0 new" in done.out and hashes(location) == before


def test_joining_the_pieces_of_a_turn_takes_linear_time():
    pieces = [Message("assistant", "x" * 500)] * 40_000
    start = time.process_time()
    (turn,) = conversation(pieces).messages
    assert time.process_time() - start < 5 and len(turn.content) == 501 * 40_000 - 1
