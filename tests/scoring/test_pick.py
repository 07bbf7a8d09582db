"""From predictions files, runs or a store to the best patch, with no language model."""

import json
import random
import subprocess
import sys
from itertools import permutations
from pathlib import Path

import pytest

from benchmarks.common import write_jsonl
from swerm import RewardModel
from swerm.errors import UserError
from swerm.reward.rewarder import Rewarder
from swerm.store import Store
from swerm.verifiers import combined, reward_model
from swerm.verifiers.reranking import Candidate, choose, normalised
from swerm.verifiers.verifier import Options, Score
from tests.collectors.samples import MINI
from tests.factories import fill, pool, trajectory, write_files
from tests.scoring.test_agreement import fix, patch
from tests.testbed import jsonl

RIGHT = fix("n + sum(items)")


def rows_of(agent, tasks=24):
    """At each task, one of three agents is wrong."""
    return [
        {
            "instance_id": f"owner__repo{task % 4}-{task}",
            "model_name_or_path": f"agent{agent}",
            "model_patch": fix(f"len(items) * {task}") if task % 3 == agent else RIGHT,
            "resolved": task % 3 != agent,
        }
        for task in range(tasks)
    ]


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("preds").mkdir()
    return [write_jsonl(f"preds/{agent}.jsonl", rows_of(agent)) for agent in range(3)]


def winners(path="predictions.jsonl"):
    return {line["instance_id"]: line["model_patch"] for line in jsonl(Path(path))}


def test_predictions_files_give_winners_their_confidence_and_a_figure_against_chance(files, swerm):
    done = swerm("rerank", *files)
    assert done.code == 0 and set(winners().values()) == {RIGHT} and len(winners()) == 24
    assert "the pick resolves 100.0%, a random pick 66.7%" in done.out and "better than chance" in done.out
    first = jsonl(Path("predictions.jsonl"))[0]
    assert first["policy"] in ("agent1", "agent2") and first["run"] == f"preds/{first['policy'][-1]}.jsonl"
    assert 0.5 < first["confidence"] < 1 and first["candidates"] == 3


def test_verdicts_are_reported_and_never_choose(files, swerm):
    swerm("rerank", *files, "--out", "honest.jsonl")
    for agent, file in enumerate(files):
        write_jsonl(file, [row | {"resolved": not row["resolved"]} for row in rows_of(agent)])
    assert "worse than chance" in swerm("rerank", *files).out
    assert Path("predictions.jsonl").read_bytes() == Path("honest.jsonl").read_bytes()


def test_a_folder_a_score_file_and_other_spellings_give_the_same_winners(files, swerm):
    swerm("rerank", *files)
    assert swerm("score", *files).code == 0 and ", 0 new" in swerm("score", *reversed(files)).out
    keyed = {row["instance_id"]: row for row in rows_of(0)}
    write_files(
        ".", {"keyed.json": "\ufeff" + json.dumps(keyed, indent=1), "list.json": rows_of(1), "preds/README.md": "Runs"}
    )
    ways = [["preds"], ["scores.jsonl"], ["--scores", "scores.jsonl"], ["keyed.json", "list.json", files[2], files[2]]]
    for at, paths in enumerate(ways):
        done = swerm("rerank", *paths, "--out", f"{at}.jsonl")
        assert done.code == 0 and winners(f"{at}.jsonl") == winners() and "66.7%" in done.out, done.text
    assert swerm("evaluate", "scores.jsonl").code == 0
    assert swerm("rerank", "predictions.jsonl", files[0], "--out", "again.jsonl").code == 0


def test_other_files_in_a_folder_of_predictions_are_named_and_stop_nothing(files, swerm):
    swerm("score", "preds", "--out", "preds/scores.jsonl")
    gold = {"instance_id": "owner__repo0-0", "patch": RIGHT, "problem_statement": "Sum them."}
    write_jsonl("preds/tasks.jsonl", [gold])
    write_jsonl(files[0], [{"instance_id": row["instance_id"], "patch": row["model_patch"]} for row in rows_of(0)])
    for _ in range(2):
        done = swerm("rerank", "preds", "--out", "preds/best.json")
        assert done.code == 0 and "preds/scores.jsonl, preds/tasks.jsonl" in done.err, done.text
        assert [line["candidates"] for line in json.loads(Path("preds/best.json").read_text())] == [3] * 24
    Path("preds/stopped.json").write_text('{"a": {"model_patch": "diff')
    done = swerm("rerank", "preds")
    assert done.code == 1 and "Refused preds/stopped.json" in done.err and len(winners()) == 24


def test_a_report_gives_verdicts_only_to_the_one_predictions_file_of_its_folder(files, swerm):
    for agent in range(3):
        rows = rows_of(agent)
        report = {"resolved": [row["instance_id"] for row in rows if row.pop("resolved")]}
        write_files(f"board/{agent}", {"all_preds.json": rows, "results/results.json": report})
    assert "the pick resolves 100.0%, a random pick 66.7%" in swerm("rerank", "board").out
    Path("board/0/all_preds.json").rename("board/1/another.json")
    done = swerm("score", "board/1")
    assert "results.json" in done.err and {line["resolved"] for line in jsonl(Path("scores.jsonl"))} == {None}


@pytest.mark.parametrize("method", ["score", "vote"])
def test_the_patch_with_less_litter_wins_a_tie_in_any_order(method):
    tied = [patch("Check.java", "", "int a;\n") + RIGHT, RIGHT, fix("n + sum(items) + 100000")]
    for order in permutations(tied):
        assert choose([Candidate(text, 0.5) for text in order], method).patch == RIGHT


def test_a_vote_knows_each_languages_comments():
    def form(path, line):
        return normalised(patch(path, "a\n", f"a\n{line}\n"))

    assert form("a.go", "b = 1 // why") == form("a.go", "b=1")
    assert form("a.c", "#define B 1") != form("a.c", "#define B 2")


def test_a_bad_row_is_named_and_the_rest_is_used(files, swerm):
    Path(files[0]).write_text('{"cut short\n{"model_patch": "", "instance_id": ""}\n' + Path(files[0]).read_text())
    done = swerm("rerank", *files)
    assert done.code == 1 and "line 1" in done.err and "row 2" in done.err and len(winners()) == 24


def test_runs_and_predictions_compete_and_a_runs_own_predictions_count_once(files, swerm):
    task = rows_of(0)[0]["instance_id"]
    own = {task: {"instance_id": task, "model_name_or_path": "m", "model_patch": RIGHT}}
    write_files(
        "run",
        {f"{task}/{task}.traj.json": MINI | {"instance_id": task, "info": {"submission": RIGHT}}, "preds.json": own},
    )
    done = swerm("rerank", "run", *files)
    assert done.code == 0 and jsonl(Path("predictions.jsonl"))[0]["candidates"] == 4, done.text
    assert "is read as that run's" in swerm("rerank", "run", "run/preds.json", *files).err


def test_a_new_rival_changes_its_tasks_scores_and_a_filter_changes_none(files, swerm):
    swerm("score", *files[:2])
    assert ", 72 new" in swerm("score", *files).out
    whole = jsonl(Path("scores.jsonl"))
    assert "24 in one.jsonl" in swerm("score", *files, "--policy", "*1", "--out", "one.jsonl").out
    assert jsonl(Path("one.jsonl")) == [line for line in whole if line["policy"] == "agent1"]
    assert "72 in scores.jsonl, 0 new" in swerm("score", *files, "--policy", "*1").out
    assert "passes the filters" in swerm("score", *files, "--policy", "nobody").err


def test_a_score_file_has_the_issue_without_the_scaffolds_words(files, swerm):
    request = "<pr_description>\nSum them.\n</pr_description>\nCan you help me implement the necessary changes?"
    fill(Store("store", create=True), [(trajectory(task=request), None)])
    assert swerm("score", "store").code == 0 and jsonl(Path("scores.jsonl"))[0]["issue"] == "Sum them."


def test_attempts_with_no_patch_get_a_named_winner(files, swerm):
    attempts = [trajectory(said="wrote it " * size, attempt=str(size), patch=None) for size in (9, 1, 30)]
    fill(Store("store", create=True), [(attempt, None) for attempt in attempts])
    assert swerm("rerank", "store").code == 0
    (line,) = jsonl(Path("predictions.jsonl"))
    assert line["model_patch"] is None and line["trajectory_id"] == attempts[1].id


def test_an_attempt_that_cannot_be_submitted_is_no_part_of_a_random_pick(files, swerm):
    rows = [{"patch": RIGHT, "resolved": True}] * 2 + [{"patch": None, "resolved": False}]
    table = write_jsonl("table.jsonl", [row | {"instance_id": "a", "score": 0.5} for row in rows])
    assert "a random pick 100.0%" in swerm("rerank", table).out


@pytest.mark.parametrize("value", [-0.1, 1.1, float("nan")])
def test_no_kind_can_give_a_score_outside_0_to_1(value):
    with pytest.raises(UserError, match="not from 0 to 1"):
        Score(value, value)


def test_128_candidates_and_no_extra(files):
    rows = [rows_of(1)[0] | {"model_patch": fix(f"n + {at}") if at % 4 else RIGHT} for at in range(128)]
    write_jsonl("many.jsonl", rows)
    without_extras = "import sys; sys.modules.update(dict.fromkeys(['torch', 'transformers', 'sklearn', 'scipy', 'minisweagent'])); from swerm.cli import main; main()"
    for command in (["rerank", "many.jsonl"], ["fit", *files], ["score", *files, "--model", "verifier.json"]):
        subprocess.run([sys.executable, "-c", without_extras, *command], check=True)
    assert list(winners().values()) == [RIGHT]


def test_a_new_kind_takes_one_file_and_one_line(files, swerm, tmp_path, monkeypatch):
    source = """
from swerm.verifiers.verifier import Score, Verifier

class Longest(Verifier):
    fingerprint = "longest-1"

    def score(self, attempts):
        return [Score(len(attempt.patch) / 1000, len(attempt.patch) / 1000) for attempt in attempts]

def load(model, options):
    return Longest() if model == "longest" else None
"""
    write_files(tmp_path / "kinds", {"longest.py": source})
    monkeypatch.setattr("swerm.verifiers.__path__", [*sys.modules["swerm.verifiers"].__path__, str(tmp_path / "kinds")])
    monkeypatch.setattr(reward_model, "KINDS", ("longest", *reward_model.KINDS))
    assert swerm("score", *files, "--model", "longest").code == swerm("rerank", *files, "--model", "longest").code == 0
    assert winners()["owner__repo0-12"] == fix("len(items) * 12")


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("rerank", "Give predictions files"),
        ("rerank absent.jsonl", "does not exist"),
        ("rerank preds/0.jsonl preds/1.jsonl --out preds/1.jsonl --overwrite", "which this command reads"),
        ("rerank table.csv preds/0.jsonl", "goes alone"),
        ("rerank table.csv --model agreement", "goes alone"),
        ("score preds/0.jsonl --max-tokens 9", "does not apply to the built-in"),
        ("score preds/0.jsonl --model table.csv", "not a combined verifier"),
        ("fit preds/0.jsonl", "10 attempts with each verdict"),
    ],
)
def test_a_bad_argument_gets_a_clear_error(files, swerm, command, cause):
    Path("table.csv").write_text("instance_id,score,patch\na,1,+\n")
    done = swerm(*command.split())
    assert done.code == 1 and cause in done.err


def test_a_fitted_verifier_is_plain_json_that_loads_and_is_no_reward(files, swerm):
    done = swerm("fit", *files)
    assert done.code == 0 and "72 labelled attempts at 24 tasks" in done.out and "repositories and policies" in done.out
    attempts = [{"instance_id": "new__task-1", "patch": text} for text in (RIGHT, RIGHT, fix("len(items) * 5"))]
    right, _, wrong = RewardModel.load("verifier.json").score(attempts)
    assert right.score > 0.8 > 0.2 > wrong.score and right.calibrated and not right.trained_on
    assert "these figures flatter it" in swerm("rerank", *files, "--model", "verifier.json").out
    with pytest.raises(UserError, match="no RL reward"):
        Rewarder("verifier.json")
    saved = json.loads(Path("verifier.json").read_text())
    for change, cause in (({"versions": [0, 1]}, "other features"), ({"features": []}, "damaged")):
        with pytest.raises(UserError, match=cause):
            RewardModel.load(write_files(Path(), {"changed.json": saved | change}) / "changed.json")


def test_another_verifiers_scores_are_combined_and_calibrated_on_unseen_tasks(files, swerm):
    chance = random.Random(0)
    for name, pairs in {"old": pool(repos=20, signal=False), "new": pool(repos=40, signal=False, seed=1)[480:]}.items():
        fill(Store(name, create=True), pairs)
        # The other verifier ranks well, and is far too sure of success.
        scores = [0.9 + 0.04 * resolved + 0.05 * chance.random() for _, resolved in pairs]
        rows = [
            {"instance_id": one.instance_id, "trajectory_id": one.id, "score": score}
            for (one, _), score in zip(pairs, scores, strict=True)
        ]
        write_jsonl(f"{name}.jsonl", rows)
    assert swerm("fit", "old", "--with-scores", "old.jsonl").code == 0
    command = ["score", "new", "--model", "verifier.json"]
    assert "fitted with these other score tables: old.jsonl" in swerm(*command).err
    assert "has no score" in swerm(*command, "--with-scores", "old.jsonl", "--out", "none.jsonl").err
    assert swerm(*command, "--with-scores", "new.jsonl").code == 0
    figures = json.loads(swerm("evaluate", "scores.jsonl", "--json").out)
    assert figures["auc"] > 0.9 and figures["ece"] < 0.07


def test_a_fit_passes_over_test_tasks_and_finds_nothing_in_noise(files, swerm):
    held_out = [(trajectory("test__task-1", attempt=str(at), held_out=True), True) for at in range(3)]
    fill(Store("store", create=True), [*pool(repos=20, signal=False), *held_out, (trajectory(), None)])
    done = swerm("fit", "store")
    assert "3 at a task of the test split" in done.out and "1 with no verdict" in done.out
    assert "test__task-1" not in Path("verifier.json").read_text()
    within_policy = next(line for line in done.out.splitlines() if line.strip().startswith("repositories ")).split()[1]
    assert float(within_policy) == pytest.approx(0.5, abs=0.1)


def test_a_served_models_own_file_is_not_taken_for_a_combined_verifier(tmp_path):
    weights = write_files(tmp_path, {"model.gguf": b"GGUF"}) / "model.gguf"
    assert combined.load(str(weights), Options(endpoint="http://localhost:8080", server="chat")) is None
