"""Scorers that never read a trajectory. A verifier that does not beat them has learned nothing of use."""

import polars as pl

from swerm.scoring.metrics import Array, auc


def shortcut_scores(rows: pl.DataFrame) -> dict[str, Array]:
    """Fitted on these same rows, which flatters them a little."""
    scores = {}
    if "policy" in rows.columns and rows["policy"].n_unique() > 1:
        scores["policy"] = rows.select(pl.col("resolved").mean().over("policy")).to_series().to_numpy()
    if "num_tokens" in rows.columns and not rows["num_tokens"].has_nulls():
        scores["length"] = -rows["num_tokens"].to_numpy().astype(float)
    return scores


def shortcut_aucs(rows: pl.DataFrame) -> dict[str, float]:
    """How well each predicts the label, in whichever direction: a model would learn either."""
    found = {name: auc(rows["resolved"].to_numpy(), scores) for name, scores in shortcut_scores(rows).items()}
    return {name: max(value, 1 - value) for name, value in found.items() if value is not None}
