"""The headline, the verdict in words, and the report."""

import html
import json
import re

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from swerm.evaluation import held_out, plots
from swerm.evaluation.charts import BOTTOM, LABEL_HEIGHT, TOP
from swerm.evaluation.figures import evaluate
from swerm.evaluation.report import render_report
from swerm.records import Label, Verdict
from tests.factories import fill, trajectory


def table(tasks=60, policies=4, tries=1, skill=1.0, spread=0.0):
    """`skill` is how far a resolved attempt's score is raised, and `spread` how much the policies' rates differ."""
    generator = np.random.default_rng(0)
    task, policy, _ = np.indices((tasks, policies, tries)).reshape(3, -1)
    resolved = generator.random(len(task)) < 0.5 + spread * (policy / max(policies - 1, 1) - 0.5)
    score = 0.5 + 0.1 * skill * resolved + 0.1 * generator.random(len(task))
    rows = pl.DataFrame({"instance_id": task, "policy": policy, "resolved": resolved, "score": score})
    return rows.with_columns(instance_id=pl.format("t{}", "instance_id"), policy=pl.format("p{}", "policy"))


def test_one_attempt_for_each_policy_is_judged_by_the_pooled_best_of_k(tmp_path, swerm):
    rows = table()
    by_task = rows.group_by("instance_id").agg(pl.col("resolved").any())
    rows.write_csv(tmp_path / "s.csv")
    headline = json.loads(swerm("evaluate", tmp_path / "s.csv", "--json").out)["headline"]
    assert (headline["pooled"], headline["k"]) == (True, 4)
    assert headline["verifier"]["value"] == pytest.approx(by_task["resolved"].mean())
    assert headline["baselines"]["random"]["value"] == pytest.approx(rows["resolved"].mean())
    assert headline["gain_over"]["random"]["interval"][0] > 0 and "policy" in headline["baselines"]
    printed = swerm("evaluate", tmp_path / "s.csv").out
    assert printed.startswith("Better than random.") and "pooled RM@4" in printed and "RM@1" not in printed
    assert held_out.headline(rows.to_dicts()).keys() == {"pooled_rm_at_4", "auc", "ece"}


def test_a_policys_own_tries_are_the_headline_unless_few_have_a_rival():
    assert evaluate(table(tries=3)).headline.picks.name == "RM@3"
    with_one_retry = pl.concat([table(), table().head(1)])
    assert evaluate(with_one_retry).headline.picks.name == "pooled RM@5"


@pytest.mark.parametrize(
    ("rows", "title", "reason"),
    [
        (table(), "Better than random", "A perfect pick"),
        (table(skill=-1), "Worse than random", "points"),
        (table(skill=0), "Not shown to beat random|Worse than random here, though that may be luck", "points"),
        (table().with_columns(score=0.5), "No better than random", "+0.0 [+0.0, +0.0]"),
        (table(tasks=3), "Not shown to beat random", "too few to tell"),
        (table(policies=1), "Better than random", "No task has more than one attempt"),
        (table(policies=1, skill=-1), "Worse than random", "Its AUC is 0.000"),
        (
            table(spread=0.9).with_columns(score=pl.col("resolved").mean().over("policy")),
            "Better than random, but not than a shortcut",
            "does not beat a scorer that knows only the policy",
        ),
    ],
)
def test_the_verdict_claims_what_the_intervals_show_and_opens_the_report(rows, title, reason):
    result = evaluate(rows)
    assert re.fullmatch(title, result.verdict.title) and reason in str(result.verdict)
    assert re.search("<h2>(.*?)</h2>", render_report({"s": result}))[1] == result.verdict.title


def test_the_scaffold_and_the_characters_are_shortcuts_too():
    rows = table().with_columns(
        scaffold=pl.col("resolved").cast(pl.String),
        num_tokens=pl.lit(None, pl.Float64),
        num_chars=9 - pl.col("resolved"),
    )
    figures = evaluate(rows).figures
    assert figures["shortcuts"]["scaffold"]["auc"] == figures["shortcuts"]["length"]["auc"] == 1
    assert len(figures["by_scaffold"]) == 2


def test_compared_verifiers_share_charts_whose_axes_fit_the_data():
    results = {"good": evaluate(table(tasks=400, skill=0.3)), "bad": evaluate(table(tasks=400, skill=-0.3))}
    best, roc, reliability, *histograms = plots.charts(results)
    for chart in (best, roc, reliability):
        assert [line.label for line in chart.lines][:2] == ["good", "bad"]
    assert all(chart.x.low > 0.4 and chart.x.high < 0.7 for chart in (reliability, *histograms))
    assert best.y.low > 0 and {text for _, text, _ in best.placed_labels()} == {"good", "bad", "perfect", "random"}


SCORES = st.one_of(st.sampled_from([0.0, 1.0, 0.5, 0.5 + 1e-9]), st.floats(0, 1))


@given(st.lists(st.tuples(st.sampled_from("abc"), st.booleans(), SCORES), max_size=40))
def test_everything_drawn_lies_inside_its_chart_and_no_labels_overlap(attempts):
    attempts = [("a", True, 0.5), ("b", False, 0.5), *attempts]
    result = evaluate(pl.DataFrame(attempts, ["instance_id", "resolved", "score"], orient="row"))
    for chart in plots.charts({"one": result, "same": result}):
        for x, y in (point for line in chart.lines for point in (*line.points, *line.band)):
            assert chart.left <= chart.across(x) <= chart.right and TOP <= chart.down(y) <= BOTTOM
        heights = [height for *_, height in chart.placed_labels()]
        assert all(np.diff(heights) > LABEL_HEIGHT - 0.01)


@pytest.mark.parametrize("evidence_in", ["table", "store"])
def test_a_wrong_pick_is_shown_with_its_issue_its_patch_and_its_failing_test(store, tmp_path, swerm, evidence_in):
    issue, test = "The <b>mean</b> is off.", "test_mean[<i>]"
    wrong, right = (trajectory(attempt=patch, task=issue) for patch in ("<wrong>", "<right>"))
    fill(store, [(wrong, None), (right, True)])
    store.add([Verdict("unresolved", "", "k", failed=(test,))])
    store.add([Label(wrong.id, False, 1, "k")])
    rows = pl.DataFrame({"trajectory_id": [wrong.id, right.id], "resolved": [False, True], "score": [0.3, 0.2]})
    rows = rows.with_columns(instance_id=pl.lit("t"))
    if evidence_in == "table":
        rows = rows.with_columns(
            issue=pl.lit(issue), patch=pl.Series([wrong.patch, right.patch]), failing_tests=pl.Series([[test], []])
        )
    rows.write_ndjson(tmp_path / "s.jsonl")
    flags = ["--store", store.location] if evidence_in == "store" else []
    assert swerm("evaluate", tmp_path / "s.jsonl", "--report", tmp_path / "r.html", *flags).code == 0
    first_mistake = re.search("Wrong picks.*?</details>", (tmp_path / "r.html").read_text(), re.S)[0]
    assert all(html.escape(text) in first_mistake for text in (issue, test, wrong.patch, right.patch))
