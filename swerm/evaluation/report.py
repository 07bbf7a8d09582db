"""One HTML page that holds all that it shows: no script, and nothing to fetch."""

from collections.abc import Mapping
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from swerm.evaluation import plots, summary
from swerm.evaluation.figures import Evaluation
from swerm.evaluation.mistakes import worst_mistakes
from swerm.store import Store


def _short_names(paths: list[str]) -> list[str]:
    """The shortest form that still tells the tables apart: their names, their folders, or else their whole paths."""
    parts = [Path(path).with_suffix("").parts for path in paths]
    for from_end in range(1, min(map(len, parts)) + 1):
        names = [own[-from_end] for own in parts]
        if len(set(names)) == len(paths):
            return names
    return paths


def render_report(results: Mapping[str, Evaluation], store: Store | None = None) -> str:
    """`results` are by the path of their table. `store` has the trajectories that were scored."""
    named = dict(zip(_short_names(list(results)), results.values(), strict=True))
    verifiers = [
        {
            "name": name,
            "style": plots.style_of(number),
            "verdict": result.verdict,
            "warnings": result.figures["warnings"],
            "tables": list(summary.tables(result)),
            "mistakes": worst_mistakes(result, store),
        }
        for number, (name, result) in enumerate(named.items())
    ]
    templates = Environment(
        loader=FileSystemLoader(Path(__file__).with_name("page")), autoescape=True, undefined=StrictUndefined
    )
    return templates.get_template("report.html.jinja").render(
        verifiers=verifiers,
        scope=summary.scope(next(iter(named.values())).headline),
        charts=plots.charts(named),
        comparison=summary.comparison(named) if len(named) > 1 else None,
    )
