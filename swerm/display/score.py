"""What scoring did."""

from collections import Counter

import polars as pl

from swerm.display.console import say, warn
from swerm.display.imports import show_import
from swerm.evaluation.headline import headline_of
from swerm.evaluation.summary import headline_lines
from swerm.stages.attempts import Reading
from swerm.stages.score import Scored

MOST_ERRORS_SHOWN = 10
_JUDGED_COLUMNS = {
    "instance_id": pl.String,
    "policy": pl.String,
    "scaffold": pl.String,
    "score": pl.Float64,
    "resolved": pl.Boolean,
    "full_tokens": pl.Float64,
    "num_chars": pl.Float64,
}


def show_reading(reading: Reading) -> None:
    if reading.imported:
        show_import(reading.imported)


def show_errors(errors: Counter[str]) -> None:
    for message, count in errors.most_common(MOST_ERRORS_SHOWN):
        warn(f"  {count:,} not scored: {message}")
    others = sum(count for _, count in errors.most_common()[MOST_ERRORS_SHOWN:])
    if others:
        warn(f"  {others:,} more were not scored.")


def show_scored(scored: Scored) -> None:
    show_errors(scored.errors)
    lines = scored.lines
    shortened = sum(line["shortened"] for line in lines)
    seen = sum(line["trained_on"] for line in lines)
    say(
        f"Score: {len(lines):,} in {scored.out}, {scored.new:,} new; "
        f"{shortened:,} shortened; {seen:,} of tasks that the model was trained on."
    )
    without_patch = sum(line["patch"] is None for line in lines)
    if without_patch:
        say(f"{without_patch:,} have no known patch, and were judged by their steps alone.")
    if not all(line.get("calibrated", True) for line in lines):
        say("The verifier is not calibrated, so `score` is the raw score and no probability.")
    judged = [line for line in lines if line["resolved"] is not None]
    if judged:
        for sentence in headline_lines(headline_of(pl.DataFrame(judged, _JUDGED_COLUMNS))):
            say(sentence)
        say(f"More: swerm evaluate {scored.out}")
