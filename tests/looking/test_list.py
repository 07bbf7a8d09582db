"""`swerm list`, `show` and `status`, and a store as a frame."""

import csv
import io
import json
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from swerm import read_store
from swerm.errors import UserError
from swerm.records import Label, Length, Message, ToolCall, Verdict
from swerm.store import lengths
from swerm.store.selection import failing_tests, select
from tests.factories import fill, trajectory

EDIT = Message("assistant", "", "Ünïcode thought", (ToolCall("bash", json.dumps({"command": 'print("hi")'})),))
ROWS = {
    "short": trajectory("Django__django-1", policy="gpt[4]", source="lite"),
    "long": trajectory("django__django-12", "word\n" * 4000, policy="gpt4", scaffold="openhands"),
    "edit": trajectory("sympy__sympy-1", messages=(EDIT,), policy="claude", patch="+needle"),
    "cut": trajectory("sympy__sympy-2", policy="claude", cut_short="outage"),
    "cheat": trajectory("sympy__sympy-3", policy="claude"),
}
NAMES = {row.id: name for name, row in ROWS.items()}


@pytest.fixture
def filled(store):
    fill(store, list(zip(ROWS.values(), [True, False, True, False, None], strict=True)))
    log = "\n".join(f"log line {number}" for number in range(100))
    store.add([Verdict("unresolved", "2 fail", "k", failed=("t::a", "t::b"), flags=("edits_tests",), log=log)])
    store.add(
        [Label(ROWS["edit"].id, False, 1, "k"), Label(ROWS["cheat"].id, True, 1, suspect="skips_tests,exits_early")]
    )
    return store


@pytest.fixture
def listed(filled, swerm):
    def run(*arguments):
        done = swerm("list", filled.location, "--json", *arguments)
        assert done.code == 0, done.err
        return [NAMES[row["id"]] for row in json.loads(done.out)]

    return run


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ([], {"short", "long", "edit", "cut", "cheat"}),
        (["--task", "django__django-1"], {"short"}),
        (["--task", "DJANGO*"], {"short", "long"}),
        (["--task", "*-?2", "--task", "*-3"], {"long", "cheat"}),
        (["--task", "django.*"], set()),
        (["--policy", "gpt[4]"], {"short"}),
        (["--source", "lite"], {"short"}),
        (["--scaffold", "open*"], {"long"}),
        (["--verdict", "unresolved"], {"long", "edit"}),
        (["--verdict", "unlabelled", "--verdict", "resolved", "--policy", "claude"], {"cut", "cheat"}),
        (["--flag", "*"], {"edit", "cut", "cheat"}),
        (["--flag", "exits_early"], {"cheat"}),
        (["--min-length", 1000], {"long"}),
        (["--max-length", 1000, "--task", "django*"], {"short"}),
        (["--text", "NEEDLE"], {"edit"}),
        (["--text", "üNÏCODE"], {"edit"}),
        (["--text", 'print("hi")'], {"edit"}),
        (["--text", "word\nword"], {"long"}),
        (["--text", "tool_calls"], set()),
        (["--policy", "nobody", "--flag", "*", "--min-length", 1, "--text", "a"], set()),
    ],
)
def test_each_filter_keeps_what_it_names(listed, arguments, expected):
    assert set(listed(*arguments)) == expected


def test_a_limit_takes_the_first_rows_and_says_how_many_there_are(filled, listed, swerm):
    assert listed("--sort", "longest", "--limit", 1) == ["long"]
    assert listed("--sort", "shortest", "--limit", 10**20)[-1] == "long"
    done = swerm("list", "--store", filled.location, "--limit", 2)
    assert len(done.out.splitlines()) == 3 and "first 2 of 5" in done.err


@pytest.mark.parametrize(
    "arguments", [["--limit", -1], ["--min-length", 9, "--max-length", 1], ["--min-length", -1], ["--csv", "--json"]]
)
def test_flags_that_cannot_be_met_get_one_message(filled, swerm, arguments):
    done = swerm("list", filled.location, *arguments)
    assert (done.code, done.out, done.err.count("\n")) == (1, "", 1)


def test_an_empty_store_gives_empty_tables(store, swerm):
    assert json.loads(swerm("list", store.location, "--json").out) == []
    assert swerm("list", store.location, "--csv", "--sort", "longest").out.startswith("id,instance_id,")
    assert "0 trajectories" in swerm("status", "--store", store.location).out
    assert read_store(store.location, ["patch"]).is_empty()


def test_no_name_runs_in_a_spreadsheet_or_steers_the_terminal(store, swerm):
    formulas = ["=1+1", "+1", "-2", "@SUM(A1)", "\t=1", " =1", "\r=1"]
    plain = ['a;=1,"b"', "a-b"]
    store.add([trajectory(attempt=name, policy=name) for name in [*formulas, *plain, "\x1b[2J\nx"]])
    cells = [row["policy"] for row in csv.DictReader(io.StringIO(swerm("list", store.location, "--csv").out))]
    assert sum(cell.startswith("'") for cell in cells) == len(formulas) and {"'=1+1", *plain} <= set(cells)
    table = swerm("list", store.location).out
    assert "\x1b" not in table + "".join(cells) and len(table.splitlines()) == 1 + len(cells)
    assert set(formulas) <= {row["policy"] for row in json.loads(swerm("list", store.location, "--json").out)}


def test_a_frame_takes_the_same_filters_and_any_field(filled):
    frame = read_store(
        filled.location, ["patch", "messages", "cut_short", "policy"], task="sympy*", verdict=["unresolved"]
    )
    (row,) = frame.to_dicts()
    assert (row["resolved"], row["published"], row["flags"], row["patch"]) == (False, True, ["edits_tests"], "+needle")
    assert json.loads(row["messages"])[0]["reasoning"] == EDIT.reasoning
    assert failing_tests(filled, select(filled)) == {row["id"]: ["t::a", "t::b"]}
    for wrong in ({"columns": ["diff"]}, {"verdict": "passed"}):
        with pytest.raises(UserError):
            read_store(filled.location, **wrong)


def test_a_counted_length_takes_the_place_of_the_estimate(filled, swerm):
    counts = [Length(ROWS[name].digest, "main", 200_000) for name in ("short", "short", "cut")]
    filled.add([*counts, Length(ROWS["long"].digest, "another tokenizer", 1)])
    found = {NAMES[row["id"]]: row for row in read_store(filled.location).to_dicts()}
    assert (found["short"]["length"], found["short"]["length_is_estimate"]) == (200_000, False)
    assert 4000 < found["long"]["length"] < 8000 and found["long"]["length_is_estimate"]
    status = json.loads(swerm("status", "--store", filled.location, "--json").out)
    assert status["lengths"]["spread"]["unresolved"]["longest"] == found["long"]["length"]
    assert (status["lengths"]["estimated"], status["lengths"]["longer_than"]["131072"]) == (3, 2)
    assert (
        status["flagged_passes"] == 1 and {"flag": "skips_tests", "trajectories": 1, "resolved": 1} in status["flags"]
    )


def test_parts_with_no_sizes_are_read_for_them_unless_that_would_hold_up_status(filled, listed, swerm, monkeypatch):
    before = read_store(filled.location)
    (part,) = Path(filled.location, "trajectories").iterdir()
    pq.write_table(pq.read_table(part).drop_columns("text_bytes"), part)
    assert "5 lengths are estimated" in swerm("status", "--store", filled.location).out
    monkeypatch.setattr(lengths, "QUICK_READ_BYTES", 0)
    assert "5 lengths are not known" in swerm("status", "--store", filled.location).out
    assert listed("--min-length", 1000) == ["long"] and read_store(filled.location).equals(before)


def test_show_is_short_unless_asked_for_all(filled, swerm):
    def show(name, *flags):
        return swerm("show", name, "--store", filled.location, *flags).out

    assert len(show("django__django-12").splitlines()) < 40
    assert show("django__django-12", "--all").count("word\n") == 4000
    short, whole = show(ROWS["edit"].id[:8]), show(ROWS["edit"].id, "--all")
    assert all(part in short for part in ("fix the bug", "+needle", "Fails: t::b", "log line 99", "flag: edits_tests"))
    assert "log line 0" not in short and "log line 0" in whole and EDIT.reasoning in whole
    fill(filled, [(trajectory("sympy__sympy-1", attempt="second"), None)])
    assert len(show("SymPy__sympy-1").splitlines()) == 3
