"""Every figure that `swerm evaluate` gives for one table of scores, and the paired differences between tables."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from swerm.errors import UserError
from swerm.evaluation.arrays import distinct, group_codes, verdicts_of
from swerm.evaluation.bootstrap import Estimate, Resampling
from swerm.evaluation.candidates import CandidateSets, Curve
from swerm.evaluation.headline import Headline, headline_of
from swerm.evaluation.metrics import BINS, Array, auc, bins_of, ece
from swerm.evaluation.shortcuts import DESCRIPTIONS, full_lengths, shortcut_scores
from swerm.evaluation.verdict import Verdict, verdict_on

LENGTHS = [4096, 8192, 16_384, 32_768, 65_536, 131_072]
MAX_SLICES = 50

Views = dict[str, float | None]
"""One scorer's figures, by the keys of `_VIEW_NAMES`. None where the table cannot give one."""
_VIEW_NAMES = {
    "auc": "pooled AUC",
    "auc_within_task": "AUC within a task",
    "auc_within_policy": "AUC within a policy",
    "rm": "RM@k",
}


@dataclass(frozen=True)
class Evaluation:
    rows: pl.DataFrame
    headline: Headline
    verdict: Verdict
    by_policy: Curve
    pooled: Curve | None
    """None for a table of one policy."""
    figures: dict[str, Any]
    """All of it, as `--json` prints it."""

    @property
    def is_pooled(self) -> bool:
        """Whether the headline ranks all policies' attempts together."""
        return self.headline.picks is not None and self.headline.picks.sets.pooled

    @property
    def curve(self) -> Curve:
        """The one that the headline comes from."""
        return self.pooled if self.pooled and self.is_pooled else self.by_policy


def _slice_figures(rows: pl.DataFrame) -> dict[str, Any]:
    sets, scores = CandidateSets.by_policy(rows), rows["score"].to_numpy()
    return {
        "rows": len(rows),
        "resolve_rate": float(sets.resolved.mean()),
        "auc": auc(sets.resolved, scores),
        "ece": ece(sets.resolved, scores),
        "k": sets.most,
        "rm": sets.best_of_all(scores),
    }


def _slices(rows: pl.DataFrame) -> dict[str, dict[str, Any]]:
    """The figures of each of the largest policies, scaffolds and sources, and of each band of length."""
    slices = {}
    for column in {"policy", "scaffold", "source"} & set(rows.columns):
        parts = {name: part for (name,), part in rows.partition_by(column, as_dict=True).items()}
        largest_first = sorted(parts.items(), key=lambda item: (-len(item[1]), item[0]))
        slices[f"by_{column}"] = {name: _slice_figures(part) for name, part in largest_first[:MAX_SLICES]}
    lengths = full_lengths(rows)
    if lengths is not None:
        names = [f"up to {limit // 1024}k" for limit in LENGTHS] + ["longer"]
        bands = np.searchsorted(LENGTHS, lengths)
        slices["by_length"] = {names[band]: _slice_figures(rows.filter(bands == band)) for band in np.unique(bands)}
    return dict(sorted(slices.items()))


def _reliability(resolved: Array, scores: Array) -> list[dict[str, Any]]:
    bins, found = bins_of(scores), []
    for number in range(BINS):
        inside = bins == number
        if inside.any():
            means = {"score": float(scores[inside].mean()), "resolve_rate": float(resolved[inside].mean())}
            found.append({"bin": number, "rows": int(inside.sum()), **means})
    return found


def _views(rows: pl.DataFrame, tasks: Array, sets: CandidateSets) -> tuple[Views, dict[str, Views]]:
    """Of the verifier, and of each shortcut."""
    policies = group_codes(rows, "policy") if "policy" in rows.columns else None

    def views_of(scores: Array) -> Views:
        return {
            "auc": auc(sets.resolved, scores),
            "auc_within_task": auc(sets.resolved, scores, tasks),
            "auc_within_policy": None if policies is None else auc(sets.resolved, scores, policies),
            "rm": sets.best_of_all(scores) if sets.most > 1 else None,
        }

    shortcuts = {name: views_of(scores) for name, scores in shortcut_scores(rows).items()}
    return views_of(rows["score"].to_numpy()), shortcuts


def _loses(own: float | None, other: float | None) -> bool:
    return own is not None and other is not None and own <= other


def _warnings(rows: pl.DataFrame, own: Views, shortcuts: dict[str, Views]) -> list[str]:
    found = []
    for shortcut, theirs in shortcuts.items():
        lost = [name for key, name in _VIEW_NAMES.items() if _loses(own[key], theirs[key])]
        if lost:
            found.append(f"The verifier does not beat {DESCRIPTIONS[shortcut]} on {', '.join(lost)}.")
    has_some_lengths = "num_tokens" in rows.columns and rows["num_tokens"].is_not_null().any()
    if has_some_lengths and "length" not in shortcuts:
        found.append("Length is not judged: some rows do not give their length before shortening.")
    if "trained_on" in rows.columns and rows["trained_on"].any():
        found.append(
            f"{rows['trained_on'].sum():,} of the {len(rows):,} attempts are at tasks that the verifier was "
            "trained on, so these figures flatter it."
        )
    return found


def _curve_figures(curve: Curve) -> dict[str, Any]:
    return {
        "rm_at_k": {str(k): rate.value for k, rate in curve.verifier.items()},
        "oracle_at_k": {str(k): rate for k, rate in curve.oracle.items()},
        "intervals": {"rm_at_k": {str(k): rate.interval for k, rate in curve.verifier.items()}},
    }


def _over_benchmark(curve: Curve, share_judged: float) -> dict[str, float]:
    """A set of candidates that the table lacks counts as a failure."""
    return {str(k): rate.value * share_judged for k, rate in curve.verifier.items()}


def evaluate(rows: pl.DataFrame, benchmark_size: int | None = None) -> Evaluation:
    """Where there is a `policy` column, RM@k is given both within each policy and with all policies pooled."""
    headline = headline_of(rows)
    if headline.auc is None:
        raise UserError(
            f"All {len(rows):,} rows are {'resolved' if rows['resolved'][0] else 'unresolved'}, so no score can rank "
            "them. Evaluate on attempts of both kinds."
        )
    if benchmark_size is not None and benchmark_size < headline.tasks:
        raise UserError(f"The table has {headline.tasks:,} tasks, more than --benchmark-size {benchmark_size}.")

    scores, policies = rows["score"].to_numpy(), distinct(rows, "policy")
    policy_sets, task_sets = CandidateSets.by_policy(rows), CandidateSets.by_task(rows)
    resampling = Resampling(task_sets.codes)
    by_policy = policy_sets.curve(scores, resampling)
    pooled = task_sets.curve(scores, resampling) if policies > 1 else None
    own, shortcuts = _views(rows, task_sets.codes, policy_sets)
    verdict = verdict_on(headline)

    figures: dict[str, Any] = {
        "verdict": {"standing": verdict.standing, "text": str(verdict)},
        "headline": headline.picks and headline.picks.as_json(),
        "rows": headline.rows,
        "tasks": headline.tasks,
        "candidates": {"fewest": int(policy_sets.sizes.min()), "most": policy_sets.most},
        **{name: value for name, value in own.items() if name != "rm"},
        "ece": headline.ece.value,
        "pass_at_1": by_policy.verifier[1].value,
        **_curve_figures(by_policy),
        "reliability": _reliability(verdicts_of(rows), scores),
        **_slices(rows),
        "shortcuts": shortcuts,
        "warnings": _warnings(rows, own, shortcuts),
    }
    figures["intervals"] |= {"auc": headline.auc.interval, "ece": headline.ece.interval}
    if pooled:
        figures["pooled"] = _curve_figures(pooled)
    if benchmark_size is not None:
        share_judged = len(policy_sets) / (benchmark_size * policies)
        figures["benchmark"] = {"tasks": benchmark_size, "rm_at_k": _over_benchmark(by_policy, share_judged)}
        if pooled:
            figures["benchmark"]["pooled_rm_at_k"] = _over_benchmark(pooled, headline.tasks / benchmark_size)
    return Evaluation(rows, headline, verdict, by_policy, pooled, figures)


def _attempts(rows: pl.DataFrame) -> pl.DataFrame:
    keys = [name for name in ("instance_id", "policy", "resolved") if name in rows.columns]
    return rows.select(keys).sort(keys)


def _compared_figures(evaluation: Evaluation) -> dict[str, Estimate]:
    assert evaluation.headline.auc is not None
    figures = {"auc": evaluation.headline.auc, "ece": evaluation.headline.ece, "rm": evaluation.by_policy.best}
    return figures | ({"pooled_rm": evaluation.pooled.best} if evaluation.pooled else {})


def check_same_attempts(first: Evaluation, other: Evaluation) -> None:
    if not _attempts(first.rows).equals(_attempts(other.rows)):
        raise UserError(
            "The tables do not hold the same attempts, so they cannot be paired. Score the same runs with each."
        )


def paired_differences(first: Evaluation, other: Evaluation) -> dict[str, Estimate]:
    """`other` less `first`. Both must judge the same attempts."""
    check_same_attempts(first, other)
    theirs = _compared_figures(other)
    return {name: theirs[name] - figure for name, figure in _compared_figures(first).items()}


def difference(first: Evaluation, other: Evaluation) -> dict[str, Any]:
    """`paired_differences`, as `--json` prints them."""
    changes = paired_differences(first, other)
    return {name: {"difference": change.value, "interval": change.interval} for name, change in changes.items()}
