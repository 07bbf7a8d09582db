import csv
import itertools
import json
import re

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.calibration import calibration_curve
from sklearn.metrics import roc_auc_score

from benchmarks.common import write_jsonl
from swerm.evaluation.figures import difference, evaluate
from swerm.evaluation.held_out import fit_calibration
from swerm.evaluation.metrics import sigmoid

CANDIDATES = st.lists(st.tuples(st.booleans(), st.sampled_from([0, 0.1, 0.25, 0.5, 0.93, 1.0])), min_size=1, max_size=6)
CLEAN = "instance_id,resolved,score\na,1,0.9\na,0,0.25\nb,0,0.5\nb,1,0.125\n"


def frame(tasks):
    rows = [(f"t{at}", resolved, float(score)) for at, task in enumerate(tasks) for resolved, score in task]
    return pl.DataFrame(rows, ["instance_id", "resolved", "score"], orient="row")


def enumerated(task, k):
    draws = list(itertools.combinations(task, min(k, len(task))))
    return np.mean([np.mean([ok for ok, score in draw if score == max(s for _, s in draw)]) for draw in draws])


@given(st.lists(CANDIDATES, min_size=1, max_size=6))
def test_the_metrics_equal_scikit_learn_and_enumeration(tasks):
    tasks = [[(True, 0.5), (False, 0.5)], *tasks]
    figures, rows = evaluate(frame(tasks)).figures, frame(tasks)
    assert figures["auc"] == pytest.approx(roc_auc_score(rows["resolved"], rows["score"]))
    rates, means = calibration_curve(rows["resolved"], rows["score"], n_bins=10)
    assert figures["ece"] == pytest.approx(
        np.average(abs(rates - means), weights=[b["rows"] for b in figures["reliability"]])
    )
    assert figures["rm_at_k"] == pytest.approx(
        {k: np.mean([enumerated(t, int(k)) for t in tasks]) for k in figures["rm_at_k"]}
    )
    pairs = [
        (a > b) + (a == b) / 2 for task in tasks for (x, a), (y, b) in itertools.product(task, task) if x and not y
    ]
    assert figures["auc_within_task"] == pytest.approx(np.mean(pairs))


def noisy(generator, tasks, skill):
    resolved = generator.random((tasks, 4)) < generator.random((tasks, 1))
    scores = sigmoid(skill * resolved + generator.normal(size=(tasks, 4)))
    return frame(list(zip(a.tolist(), b, strict=True)) for a, b in zip(resolved, scores, strict=True))


@pytest.mark.parametrize("tasks", [300, pytest.param(3000, marks=pytest.mark.slow)])
def test_intervals_are_as_wide_as_repeated_experiments_vary(tasks):
    results = [evaluate(noisy(np.random.default_rng(seed), tasks, 1)).figures for seed in range(25)]
    for value, edges in (
        (lambda f: f["auc"], results[0]["intervals"]["auc"]),
        (lambda f: f["rm_at_k"]["4"], results[0]["intervals"]["rm_at_k"]["4"]),
    ):
        assert (edges[1] - edges[0]) / 3.92 == pytest.approx(np.std(list(map(value, results))), rel=0.35)


def test_paired_intervals_see_what_separate_ones_cannot():
    weaker, stronger = (evaluate(noisy(np.random.default_rng(0), 300, skill)) for skill in (1, 1.05))
    assert weaker.figures["intervals"]["auc"][1] > stronger.figures["intervals"]["auc"][0]
    assert difference(weaker, stronger)["auc"]["interval"][0] > 0


def test_a_verifier_that_knows_only_the_policy_is_exposed(tmp_path, swerm):
    rows = [
        {"instance_id": f"t{task}", "policy": policy, "resolved": (task + sample) % 10 < rate, "score": rate / 10}
        for task in range(10)
        for policy, rate in (("strong", 8), ("weak", 2))
        for sample in range(2)
    ]
    figures = json.loads(
        swerm("evaluate", write_jsonl(tmp_path / "s.jsonl", rows), "--json", "--benchmark-size", 20).out
    )
    assert (figures["auc"], figures["auc_within_policy"], figures["rm_at_k"]["2"]) == pytest.approx((0.8, 0.5, 0.5))
    assert (figures["pooled"]["rm_at_k"]["4"], figures["benchmark"]["rm_at_k"]["2"]) == pytest.approx((0.8, 0.25))
    assert "does not beat a scorer that knows only the policy" in swerm("evaluate", tmp_path / "s.jsonl").out


def test_the_published_terminal_bench_figures(data):
    published = {
        "2.0_capy_gpt-5.5": (83.1, 92.1),
        "2.1_mini-swe-agent_deepseek-v4-flash": (78.7, 96.6),
        "2.0_forge": (81.8, 89.9),
    }
    with (data / "trajectories/terminal-bench-rewards.csv").open() as file:
        rows = [(r["run"], r["task"], float(r["reward"]) == 1, 0.5) for r in csv.DictReader(file)]
    table = pl.DataFrame(rows, ["run", "instance_id", "resolved", "score"], orient="row")
    for run, expected in published.items():
        figures = evaluate(table.filter(run=f"terminal-bench-{run}")).figures
        assert (round(100 * figures["pass_at_1"], 1), round(100 * figures["oracle_at_k"]["5"], 1)) == expected


@pytest.mark.parametrize(
    "text",
    [
        '\ufeffMy scores;;\r\n;;\r\nInstance ID;Resolved;Score\r\na;TRUE;0,9\r\n;;\r\na;FALSE;25%\r\n"b";no;0,5\r\nb;Yes;1,25E-01\r\n',
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , "),
        CLEAN + "c,,0.5\n",
    ],
)
def test_a_table_from_a_spreadsheet_gives_the_clean_result(tmp_path, swerm, text):
    (tmp_path / "clean.csv").write_text(CLEAN)
    (tmp_path / "saved.csv").write_bytes(text.encode())
    pl.read_csv(tmp_path / "clean.csv").write_parquet(tmp_path / "clean.parquet")
    results = {swerm("evaluate", tmp_path / name, "--json").out for name in ("clean.csv", "saved.csv", "clean.parquet")}
    assert len(results) == 1 and json.loads(results.pop())["auc"] == 0.5


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace(",0,", ",1,"), "All 4 rows are resolved"),
        (CLEAN.replace("0.25", ""), "row 3: score is ''"),
        (CLEAN.replace("0.25", "nan"), "missing or no number"),
        (CLEAN.replace("0.25", "2.5"), "from 0 to 1"),
        (CLEAN.replace("0.25", "0,25"), "more cells than the header"),
        (CLEAN.replace("b,1", "b,maybe"), "row 5: resolved is 'maybe'"),
        (CLEAN.replace("score", "p"), "no column score"),
    ],
)
def test_a_bad_table_gets_a_clear_message(tmp_path, swerm, text, message):
    (tmp_path / "s.csv").write_text(text)
    done = swerm("evaluate", tmp_path / "s.csv")
    assert done.code == 1 and message in done.err


def test_the_report_fetches_nothing_and_keeps_markup_as_text(tmp_path, swerm):
    markup = "<script>alert(1)</script><img src=x>"
    rows = noisy(np.random.default_rng(0), 20, 1).with_columns(excerpt=pl.lit(markup), policy=pl.lit(markup))
    for name in "ab":
        rows.write_ndjson(tmp_path / f"{name}.jsonl")
    assert swerm("evaluate", tmp_path / "a.jsonl", tmp_path / "b.jsonl", "--report", tmp_path / "r.html").code == 0
    page = (tmp_path / "r.html").read_text()
    assert "&lt;script&gt;" in page and "Comparison" in page
    assert not re.search(r"<script|<img|https?:|url\(", page)


def test_calibration_undoes_a_shifted_prior_and_keeps_the_order():
    generator = np.random.default_rng(0)
    truth = generator.normal(size=20_000) * 2
    resolved = generator.random(20_000) < sigmoid(truth)
    assert fit_calibration(3 * truth + 1.5, resolved) == pytest.approx((1 / 3, -0.5), abs=0.05)
    assert fit_calibration(-truth, resolved)[0] > 0


def test_the_interval_of_a_perfect_calibration_holds_its_value(tmp_path, swerm):
    rows = [{"instance_id": f"t{at}", "score": 0.5, "resolved": at % 2 == 0} for at in range(401)]
    rows += [{"instance_id": f"u{at}", "score": 0.25, "resolved": at % 4 == 0} for at in range(400)]
    figures = json.loads(swerm("evaluate", write_jsonl(tmp_path / "s.jsonl", rows), "--json").out)
    assert figures["intervals"]["ece"][0] <= figures["ece"] < 0.001
