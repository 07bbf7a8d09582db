"""What scoring did."""

from collections import Counter

from swerm.display.console import say, warn
from swerm.display.imports import show_import
from swerm.evaluation.held_out import headline
from swerm.stages.attempts import Reading
from swerm.stages.score import Scored

MOST_ERRORS_SHOWN = 10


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
        figures = ", ".join(f"{name} {value:.3f}" for name, value in headline(judged).items())
        say(f"{figures}. More: swerm evaluate {scored.out}")
