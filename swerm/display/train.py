"""What a training or a study gave."""

from swerm.display.console import say, table
from swerm.display.evaluate import show_table
from swerm.evaluation import summary
from swerm.evaluation.headline import headline_of
from swerm.evaluation.tables import read_scores
from swerm.stages.train import Trained
from swerm.trainer.forecast import Forecast


def show_forecast(forecast: Forecast) -> None:
    say(forecast.summary())


def show_train(trained: Trained | None) -> None:
    """Prints nothing in a job's other processes, which have no result."""
    if trained is None:
        return
    if trained.was_already_trained:
        say(f"Train: nothing to do; {trained.out} was trained from this model and data, with these settings.")
    if trained.scores is None:
        say("There are no held-out scores.")
        return
    rows, _ = read_scores(trained.scores)
    headline = headline_of(rows)
    say(f"Held out, {headline.rows:,} rows: " + "\n".join(summary.headline_lines(headline)))
    if headline.picks:
        show_table(summary.picks_table(headline.picks))
    say(f"\nFor more: swerm evaluate {trained.scores}")


def show_study(lines: list[dict[str, str]]) -> None:
    table(list(lines[0]), (list(line.values()) for line in lines))
