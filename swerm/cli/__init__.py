"""The command line. Commands import what they need when they run, so that help is instant.

A command that returns True did only part of its work, and exits with 1.
"""

import gc
import io
import os
import signal
import sys

from cyclopts import App, Parameter

import swerm
from swerm.cli import (
    datasets,
    evaluation,
    imports,
    looking,
    models,
    operations,
    publishing,
    rollouts,
    serving,
    training,
    verdicts,
)
from swerm.display.console import show_notices, warn
from swerm.errors import Outage, UserError

app = App(
    name="swerm",
    help="Build a reward model for coding agents: collect, label, mix, publish, train, evaluate.",
    version=swerm.__version__,
    help_format="plaintext",
    result_action="return_value",
    default_parameter=Parameter(negative_iterable=()),
)
for _command in (
    *(operations.example, operations.run, operations.schedule),
    *(rollouts.collect, rollouts.discard, imports.import_, verdicts.label, verdicts.grade),
    *(datasets.build, datasets.ablate, publishing.push),
    *(training.train, models.fit, models.score, models.rerank, evaluation.evaluate, serving.serve),
    *(looking.status, looking.list_, looking.show, operations.doctor),
):
    app.command(_command, name=_command.__name__.rstrip("_"), sort_key=len(list(app)))


def main() -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if isinstance(sys.stdout, io.TextIOWrapper):  # A trajectory can hold characters that the locale lacks.
        sys.stdout.reconfigure(encoding="utf-8", errors="replace")
    show_notices()
    gc.set_threshold(100_000)  # Parsing makes millions of objects and no cycles. Looking for some took a fifth of it.
    try:
        sys.exit(1 if app(sys.argv[1:]) else 0)
    except (UserError, Outage) as error:
        warn(f"Error: {error}")
    except UnicodeEncodeError as error:
        name = error.object[max(0, error.start - 100) : error.end + 100]
        warn(f"Error: {name!a} cannot be written in {error.encoding}. Rename it, or set PYTHONUTF8=1.")
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except OSError as error:
        warn(f"Error: {error}. Mend that and run the command again: finished work is kept.")
    finally:
        gc.freeze()  # Spares the collection at exit.
    sys.exit(1)
