"""How good a verifier is."""

import json

from swerm.display.console import say, table, warn
from swerm.evaluation import summary
from swerm.evaluation.figures import Evaluation, difference
from swerm.stages.evaluate import Evaluated


def show_table(grid: summary.Table) -> None:
    say(f"\n{grid.title}:")
    table(grid.header, grid.rows)


def _show_one(result: Evaluation) -> None:
    say(str(result.verdict))
    for warning in result.figures["warnings"]:
        say(warning)
    say(f"\n{summary.scope(result.headline)}")
    for grid in summary.tables(result):
        show_table(grid)


def _show_json(results: dict[str, Evaluation]) -> None:
    (_, first), *others = results.items()
    compared = {name: result.figures | {"less_first": difference(first, result)} for name, result in others}
    print(json.dumps(first.figures | ({"others": compared} if others else {}), indent=2))


def show_evaluated(evaluated: Evaluated, *, as_json: bool) -> None:
    for path, count in evaluated.without_verdict.items():
        if count:
            warn(f"{path}: {count:,} rows have no verdict, and are left out.")
    results = evaluated.results
    if as_json:
        _show_json(results)
    elif len(results) == 1:
        _show_one(*results.values())
    else:
        for path, result in results.items():
            say(f"== {path}")
            _show_one(result)
            say("")
        sentences, differences = summary.comparison(results)
        say("\n".join(["== Comparison", *sentences]))
        show_table(differences)
