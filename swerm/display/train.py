"""What a training or a study gave."""

from swerm.display.console import say, table
from swerm.evaluation.figures import brief
from swerm.evaluation.tables import read_scores
from swerm.stages.train import Trained


def show_train(trained: Trained | None) -> None:
    """Prints nothing in a job's other processes, which have no result."""
    if trained is None:
        return
    if trained.was_already_trained:
        say(f"Train: nothing to do; {trained.out} was trained from this model and data, with these settings.")
    if trained.scores is None:
        say("There are no held-out scores.")
        return
    figures = brief(read_scores(trained.scores)[0])
    area = "undefined (one label only)" if figures["auc"] is None else f"{figures['auc']:.3f}"
    say(
        f"Held out, {figures['rows']:,} rows: RM@{figures['k']} {figures['rm']:.3f}, AUC {area}, "
        f"ECE {figures['ece']:.3f}.\nFor intervals and more: swerm evaluate {trained.scores}"
    )


def show_study(lines: list[dict[str, str]]) -> None:
    table(list(lines[0]), (list(line.values()) for line in lines))
