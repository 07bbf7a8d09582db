"""Scorers that never read a trajectory. A verifier that does not beat them has learned nothing of use."""

import polars as pl

from swerm.evaluation.metrics import Array, auc


def full_lengths(rows: pl.DataFrame) -> Array | None:
    """Each row's tokens before any shortening, or None unless all are known. A shortened length tells of the window."""
    lengths = pl.lit(None, pl.Float64)
    if "num_tokens" in rows.columns:
        was_shortened = pl.col("shortened") if "shortened" in rows.columns else pl.lit(False)
        lengths = pl.when(~was_shortened).then("num_tokens")
    if "full_tokens" in rows.columns:
        lengths = pl.coalesce("full_tokens", lengths)
    found = rows.select(lengths.cast(pl.Float64).fill_nan(None)).to_series()
    return None if found.has_nulls() else found.to_numpy()


def shortcut_scores(rows: pl.DataFrame) -> dict[str, Array]:
    """Fitted on these same rows, which flatters them a little."""
    scores = {}
    if "policy" in rows.columns and rows["policy"].n_unique() > 1:
        scores["policy"] = rows.select(pl.col("resolved").mean().over("policy")).to_series().to_numpy()
    lengths = full_lengths(rows)
    if lengths is not None:
        scores["length"] = -lengths
    return scores


def shortcut_aucs(rows: pl.DataFrame) -> dict[str, float]:
    """How well each predicts the label, in whichever direction: a model would learn either."""
    found = {name: auc(rows["resolved"].to_numpy(), scores) for name, scores in shortcut_scores(rows).items()}
    return {name: max(value, 1 - value) for name, value in found.items() if value is not None}
