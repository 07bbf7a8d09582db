"""One HTML page that holds all that it shows: no script, and nothing to fetch."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from jinja2 import Environment

from swerm.evaluation import summary
from swerm.evaluation.figures import Evaluation
from swerm.support.masking import mask

MISTAKES = 5
HISTOGRAM_BINS = 20


def _histogram(rows: pl.DataFrame) -> dict[str, list[float]]:
    """Each label's share of its own rows, so that the rarer label shows too."""
    shares = {}
    for name, part in (("resolved", rows.filter("resolved")), ("unresolved", rows.filter(~pl.col("resolved")))):
        shares[name] = (np.histogram(part["score"].to_numpy(), HISTOGRAM_BINS, (0, 1))[0] / len(part)).tolist()
    return shares


def _mistakes(rows: pl.DataFrame) -> list[dict[str, Any]]:
    accepted = rows.filter(~pl.col("resolved") & (pl.col("score") > 0.5)).top_k(MISTAKES, by="score")
    rejected = rows.filter(pl.col("resolved") & (pl.col("score") < 0.5)).bottom_k(MISTAKES, by="score")
    mistakes = pl.concat([accepted.sort("score", descending=True), rejected.sort("score")]).to_dicts()
    # The page is made to be passed on, and a table need not come from masked trajectories.
    return [row | {name: mask(row[name]) for name in ("excerpt", "patch") if row.get(name)} for row in mistakes]


def render_report(results: Mapping[str, Evaluation]) -> str:
    template = Environment(autoescape=True).from_string(
        Path(__file__).with_name("report.html.jinja").read_text("utf-8")
    )
    verifiers = [
        {
            "name": name,
            "figures": result.figures,
            "sentences": summary.sentences(result.figures),
            "tables": list(summary.tables(result.figures)),
            "histogram": _histogram(result.rows),
            "mistakes": _mistakes(result.rows),
        }
        for name, result in results.items()
    ]
    return template.render(verifiers=verifiers, comparison=summary.comparison(results) if len(results) > 1 else None)
