"""The table of an ablation study. It uses `raw_score`: calibration would hide the differences that are studied."""

from collections.abc import Iterator, Mapping, Sequence

import polars as pl

from swerm.evaluation.figures import Evaluation, evaluate, paired_differences


def _variants(
    study: str, arm: str, rows: pl.DataFrame, on_policy: str | None, windows: Sequence[int]
) -> Iterator[tuple[str, pl.DataFrame]]:
    """The lines that one trained model gives the table: each one's name, and the scores that it judges."""
    if study == "window":
        for window in windows:
            fits = (pl.col("num_tokens") <= window) & ~pl.col("shortened")
            share = rows.select(fits.mean()).item()
            yield f"{window:,} ({share:.0%} fit)", rows.with_columns(score=pl.when(fits).then("score").otherwise(0.0))
        return
    if study == "policy" and on_policy:
        own = rows.filter(policy=on_policy)
        if own["resolved"].n_unique() == 2:
            yield f"{arm} (on {on_policy})", own
            return
    yield arm, rows


def study_rows(
    trained: Mapping[str, tuple[int, pl.DataFrame]], on_policy: str | None, windows: Sequence[int]
) -> list[dict[str, str]]:
    """`trained` gives each arm's number of training rows and its held-out scores."""
    lines = []
    first_of_study: dict[str, Evaluation] = {}
    for name, (size, scores) in trained.items():
        study, _, arm = name.partition("-")
        for variant, rows in _variants(study, arm, scores.with_columns(score="raw_score"), on_policy, windows):
            result = evaluate(rows)
            first = first_of_study.setdefault(study, result)
            lines.append(
                {
                    "Study": study,
                    "Arm": variant,
                    "Rows": str(size),
                    "AUC": str(result.headline.auc),
                    "ECE": str(result.headline.ece),
                    "k": f"{result.curve.most}{' pooled' if result.is_pooled else ''}",
                    "RM@k": str(result.curve.best),
                    "AUC less the first arm's": str(paired_differences(first, result)["auc"]),
                }
            )
    return lines
