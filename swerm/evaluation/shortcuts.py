"""Scorers that never read a trajectory. A verifier that does not beat them has learned nothing of use."""

import polars as pl

from swerm.evaluation.arrays import distinct
from swerm.evaluation.metrics import Array, auc

DESCRIPTIONS = {
    "policy": "a scorer that knows only the policy",
    "scaffold": "a scorer that knows only the scaffold",
    "length": "a scorer that prefers the shorter trajectory",
}


def _complete(rows: pl.DataFrame, values: pl.Expr) -> Array | None:
    found = rows.select(values.cast(pl.Float64).fill_nan(None)).to_series()
    return None if found.has_nulls() else found.to_numpy()


def full_lengths(rows: pl.DataFrame) -> Array | None:
    """Each row's tokens before any shortening, or None unless all are known. A shortened length tells of the window."""
    lengths = pl.lit(None, pl.Float64)
    if "num_tokens" in rows.columns:
        was_shortened = pl.col("shortened") if "shortened" in rows.columns else pl.lit(False)
        lengths = pl.when(~was_shortened).then("num_tokens")
    if "full_tokens" in rows.columns:
        lengths = pl.coalesce("full_tokens", lengths)
    return _complete(rows, lengths)


def _lengths_in_any_unit(rows: pl.DataFrame) -> Array | None:
    """A verifier with no tokenizer gives the characters of the steps. A bare patch has none."""
    tokens = full_lengths(rows)
    if tokens is not None or "num_chars" not in rows.columns:
        return tokens
    return _complete(rows, pl.when(pl.col("num_chars") > 0).then("num_chars"))


def shortcut_scores(rows: pl.DataFrame) -> dict[str, Array]:
    """Fitted on these same rows, which flatters them a little."""
    scores = {}
    for origin in ("policy", "scaffold"):
        if distinct(rows, origin) > 1:
            scores[origin] = rows.select(pl.col("resolved").mean().over(origin)).to_series().to_numpy()
    lengths = _lengths_in_any_unit(rows)
    if lengths is not None:
        scores["length"] = -lengths
    return scores


def shortcut_aucs(rows: pl.DataFrame) -> dict[str, float]:
    """How well each predicts the label, in whichever direction: a model would learn either."""
    found = {name: auc(rows["resolved"].to_numpy(), scores) for name, scores in shortcut_scores(rows).items()}
    return {name: max(value, 1 - value) for name, value in found.items() if value is not None}
