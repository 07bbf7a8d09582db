"""Every figure that `swerm evaluate` gives for one table of scores, and the paired differences between tables."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from swerm.errors import UserError
from swerm.evaluation.bootstrap import Resampling, interval
from swerm.evaluation.metrics import BINS, Array, auc, best_of_k, bins_of, ece, values_of_k
from swerm.evaluation.shortcuts import full_lengths, shortcut_scores

LENGTHS = [4096, 8192, 16_384, 32_768, 65_536, 131_072]
MAX_SLICES = 50


@dataclass(frozen=True)
class Evaluation:
    figures: dict[str, Any]
    draws: dict[str, Array]
    rows: pl.DataFrame


def _codes(rows: pl.DataFrame, *columns: str) -> Array:
    key = pl.concat_str([name for name in columns if name in rows.columns], separator="\0")
    return rows.select(key.rank("dense") - 1).to_series().to_numpy().astype(np.int64)


def _arrays(rows: pl.DataFrame) -> tuple[Array, Array]:
    return rows["resolved"].to_numpy().astype(float), rows["score"].to_numpy()


def _rates(groups: Array, resolved: Array, scores: Array, ks: list[int]) -> dict[str, float]:
    sums = best_of_k(groups, resolved, scores, ks, np.zeros(len(groups), int))[0]
    return {str(k): float(total / (groups.max() + 1)) for k, total in zip(ks, sums, strict=True)}


def _most(groups: Array) -> int:
    return int(np.bincount(groups).max())


def brief(rows: pl.DataFrame, k: int | None = None) -> dict[str, Any]:
    """The three axes, with RM@k at the largest k."""
    (resolved, scores), groups = _arrays(rows), _codes(rows, "instance_id", "policy")
    k = k or _most(groups)
    figures = {"rows": len(rows), "resolve_rate": float(resolved.mean()), "auc": auc(resolved, scores)}
    return figures | {"ece": ece(resolved, scores), "k": k, "rm": _rates(groups, resolved, scores, [k])[str(k)]}


def _slices(rows: pl.DataFrame) -> dict[str, dict[str, Any]]:
    slices = {}
    for column in {"policy", "source"} & set(rows.columns):
        parts = sorted(rows.partition_by(column, as_dict=True).items(), key=lambda item: (-len(item[1]), item[0]))
        slices[f"by_{column}"] = {name: brief(part) for (name,), part in parts[:MAX_SLICES]}
    lengths = full_lengths(rows)
    if lengths is not None:
        names = [f"up to {limit // 1024}k" for limit in LENGTHS] + ["longer"]
        places = np.searchsorted(LENGTHS, lengths)
        slices["by_length"] = {names[at]: brief(rows.filter(places == at)) for at in np.unique(places)}
    return dict(sorted(slices.items()))


def _views(rows: pl.DataFrame, scores: Array, tasks: Array, groups: Array) -> dict[str, float | None]:
    resolved, k = _arrays(rows)[0], _most(groups)
    return {
        "auc": auc(resolved, scores),
        "auc_within_task": auc(resolved, scores, tasks),
        "auc_within_policy": auc(resolved, scores, _codes(rows, "policy")) if "policy" in rows.columns else None,
        "rm": _rates(groups, resolved, scores, [k])[str(k)] if k > 1 else None,
    }


def _warnings(own: dict[str, float | None], shortcuts: dict[str, dict[str, float | None]]) -> list[str]:
    names = {"auc": "pooled AUC", "auc_within_task": "AUC within a task", "auc_within_policy": "AUC within a policy"}
    who = {"policy": "a scorer that knows only the policy", "length": "a scorer that prefers the shorter trajectory"}
    found = []
    for shortcut, theirs in shortcuts.items():
        lost = [text for key, text in (names | {"rm": "RM@k"}).items() if (own[key] or 0) <= (theirs[key] or -1)]
        if lost:
            found.append(f"The verifier does not beat {who[shortcut]} on {', '.join(lost)}.")
    return found


def evaluate(rows: pl.DataFrame, benchmark_size: int | None = None) -> Evaluation:
    """Where there is a `policy` column, the candidates of one policy for one task are ranked together."""
    (resolved, scores), tasks, groups = (
        _arrays(rows),
        _codes(rows, "instance_id"),
        _codes(rows, "instance_id", "policy"),
    )
    own, ks, resampling = _views(rows, scores, tasks, groups), values_of_k(_most(groups)), Resampling(tasks)
    if (area := own["auc"]) is None:
        raise UserError(
            f"All {len(rows):,} rows are {'resolved' if resolved[0] else 'unresolved'}, so no score can rank them. "
            "Evaluate on attempts of both kinds."
        )
    sums = best_of_k(groups, resolved, scores, ks, resampling.clusters)
    counts = np.bincount(resampling.clusters, 1 / np.bincount(groups)[groups])
    rates = (resampling.weights @ sums) / (resampling.weights @ counts)[:, None]
    draws = {"auc": resampling.auc(resolved, scores, area), "ece": resampling.ece(resolved, scores)}
    draws |= {str(k): rates[:, at] for at, k in enumerate(ks)}
    if tasks.max() == 0:  # Every resample of one task is the same, which says nothing of the uncertainty.
        draws = {name: np.full_like(values, np.nan) for name, values in draws.items()}
    shortcuts = {name: _views(rows, values, tasks, groups) for name, values in shortcut_scores(rows).items()}
    rm_at_k = {str(k): float(total / counts.sum()) for k, total in zip(ks, sums.sum(0), strict=True)}
    oracle, bins = _rates(groups, resolved, resolved, ks), bins_of(scores)
    figures: dict[str, Any] = {
        "rows": len(rows),
        "tasks": int(tasks.max()) + 1,
        "candidates": {"fewest": int(np.bincount(groups).min()), "most": ks[-1]},
        **{name: value for name, value in own.items() if name != "rm"},
        "ece": ece(resolved, scores),
        "pass_at_1": rm_at_k["1"],
        "rm_at_k": rm_at_k,
        "oracle_at_k": oracle,
        "intervals": {name: interval(draws[name]) for name in ("auc", "ece")}
        | {"rm_at_k": {str(k): interval(draws[str(k)]) for k in ks}},
        "reliability": [
            {
                "bin": at,
                "rows": int(inside.sum()),
                "score": float(scores[inside].mean()),
                "resolve_rate": float(resolved[inside].mean()),
            }
            for at in range(BINS)
            if (inside := bins == at).any()
        ],
        **_slices(rows),
        "shortcuts": shortcuts,
        "warnings": _warnings(own, shortcuts),
    }
    if "num_tokens" in rows.columns and "length" not in shortcuts:
        figures["warnings"].append("Length is not judged: some rows do not give their length before shortening.")
    if "trained_on" in rows.columns and rows["trained_on"].any():
        figures["warnings"].append(
            f"{rows['trained_on'].sum():,} of the {len(rows):,} attempts are at tasks that the verifier was "
            "trained on, so these figures flatter it."
        )
    policies = rows["policy"].n_unique() if "policy" in rows.columns else 1
    if policies > 1:
        pooled = values_of_k(_most(tasks))
        figures["pooled"] = {
            "rm_at_k": _rates(tasks, resolved, scores, pooled),
            "oracle_at_k": _rates(tasks, resolved, resolved, pooled),
        }
    if benchmark_size is not None:
        if benchmark_size < figures["tasks"]:
            raise UserError(f"The table has {figures['tasks']:,} tasks, more than --benchmark-size {benchmark_size}.")
        judged = (groups.max() + 1) / (benchmark_size * policies)
        figures["benchmark"] = {
            "tasks": benchmark_size,
            "rm_at_k": {k: float(rate * judged) for k, rate in rm_at_k.items()},
        }
    return Evaluation(figures, draws, rows)


def difference(first: Evaluation, other: Evaluation) -> dict[str, Any]:
    """`other` less `first`, with paired intervals. Both must judge the same attempts."""
    keys = [name for name in ("instance_id", "policy", "resolved") if name in first.rows.columns + other.rows.columns]
    if any(key not in e.rows.columns for key in keys for e in (first, other)) or not first.rows.select(keys).sort(
        keys
    ).equals(other.rows.select(keys).sort(keys)):
        raise UserError(
            "The tables do not hold the same attempts, so they cannot be paired. Score the same runs with each."
        )
    k = str(first.figures["candidates"]["most"])
    values = {name: other.figures[name] - first.figures[name] for name in ("auc", "ece")}
    values[k] = other.figures["rm_at_k"][k] - first.figures["rm_at_k"][k]
    return {
        "rm" if name == k else name: {"difference": value, "interval": interval(other.draws[name] - first.draws[name])}
        for name, value in values.items()
    }


def with_interval(value: float, edges: list[float] | None) -> str:
    return f"{value:.3f}" + (f" [{edges[0]:.3f}, {edges[1]:.3f}]" if edges else "")
