"""The table of an ablation study. It uses `raw_score`: calibration would hide the differences that are studied."""

from collections.abc import Iterator, Mapping, Sequence

import polars as pl

from swerm.evaluation.figures import Evaluation, difference, evaluate, with_interval


def _arms(
    trained: Mapping[str, tuple[int, pl.DataFrame]], on_policy: str | None, windows: Sequence[int]
) -> Iterator[tuple[str, str, int, pl.DataFrame]]:
    for name, (size, rows) in trained.items():
        study, _, arm = name.partition("-")
        rows = rows.with_columns(score="raw_score")
        if study == "window":
            for window in windows:
                fits = (pl.col("num_tokens") <= window) & ~pl.col("shortened")
                share = rows.select(fits.mean()).item()
                ranked = rows.with_columns(score=pl.when(fits).then("score").otherwise(0.0))
                yield study, f"{window:,} ({share:.0%} fit)", size, ranked
        elif study == "policy" and (own := rows.filter(pl.col("policy") == on_policy))["resolved"].n_unique() == 2:
            yield study, f"{arm} (on {on_policy})", size, own
        else:
            yield study, arm, size, rows


def study_rows(
    trained: Mapping[str, tuple[int, pl.DataFrame]], on_policy: str | None, windows: Sequence[int]
) -> list[dict[str, str]]:
    """`trained` gives each arm's number of training rows and its held-out scores."""
    lines = []
    first: dict[str, Evaluation] = {}
    for study, arm, size, rows in _arms(trained, on_policy, windows):
        result = evaluate(rows)
        figures, intervals, k = result.figures, result.figures["intervals"], str(result.figures["candidates"]["most"])
        change = difference(first.setdefault(study, result), result)["auc"]
        lines.append(
            {
                "Study": study,
                "Arm": arm,
                "Rows": str(size),
                "AUC": with_interval(figures["auc"], intervals["auc"]),
                "ECE": with_interval(figures["ece"], intervals["ece"]),
                "k": k,
                "RM@k": with_interval(figures["rm_at_k"][k], intervals["rm_at_k"][k]),
                "AUC less the first arm's": with_interval(change["difference"], change["interval"]),
            }
        )
    return lines
