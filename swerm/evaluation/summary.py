"""An evaluation as tables and sentences, for the terminal and the report alike."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from swerm.evaluation.candidates import Curve
from swerm.evaluation.figures import Evaluation, paired_differences
from swerm.evaluation.headline import Headline, Picks
from swerm.evaluation.verdict import points, standing_of, verdict_on

MOST_K_SHOWN = 8


class Table(NamedTuple):
    title: str
    header: list[str]
    rows: list[list[Any]]


def three_figures(headline: Headline) -> str:
    picks = [f"{headline.picks.name} {headline.picks.verifier.value:.3f}"] if headline.picks else []
    area = f"{headline.auc.value:.3f}" if headline.auc else "undefined (one label only)"
    return ", ".join([*picks, f"AUC {area}", f"ECE {headline.ece.value:.3f}"])


def headline_lines(headline: Headline) -> list[str]:
    """For a command that has just scored some attempts."""
    return [f"{three_figures(headline)}.", str(verdict_on(headline))]


def scope(headline: Headline) -> str:
    """What was judged, and what the brackets mean."""
    text = f"{headline.rows:,} attempts at {headline.tasks:,} tasks. Brackets hold 95% intervals over tasks."
    if headline.picks and headline.picks.sets.sizes.min() < headline.picks.sets.most:
        text += " Each set of candidates counts once, and one with fewer than k offers all that it has."
    return text


def picks_table(picks: Picks) -> Table:
    rates = {"random": picks.random} | {f"{name} alone": rate for name, rate in picks.shortcuts.items()}
    rows: list[list[Any]] = [["verifier", str(picks.verifier), None]]
    for name, rate in (rates | {"oracle": picks.oracle}).items():
        rows.append([name, str(rate), points(picks.verifier - rate)])
    return Table("How often the pick is resolved", ["Picked by", picks.name, "The verifier's lead, in points"], rows)


def _ranking_table(evaluation: Evaluation) -> Table:
    views = ("auc_within_task", "auc_within_policy")
    headline, figures = evaluation.headline, evaluation.figures
    rows = [["verifier", str(headline.auc), *(figures[view] for view in views), str(headline.ece)]]
    for name, theirs in figures["shortcuts"].items():
        rows.append([f"{name} alone", theirs["auc"], *(theirs[view] for view in views), None])
    return Table("Ranking and calibration", ["Scorer", "AUC", "Within a task", "Within a policy", "ECE"], rows)


def _curve_table(title: str, curve: Curve, benchmark: Mapping[str, Any], benchmark_key: str) -> Table:
    ks = list(curve.verifier)
    if len(ks) > MOST_K_SHOWN:
        ks = [k for k in ks if k.bit_count() == 1 or k == curve.most]
    header = ["k", "RM@k", "Random", "Oracle"]
    rows: list[list[Any]] = [[k, str(curve.verifier[k]), curve.verifier[1].value, curve.oracle[k]] for k in ks]
    if benchmark:
        header.append(f"RM@k over all {benchmark['tasks']:,} tasks")
        rows = [[*row, benchmark[benchmark_key][str(k)]] for k, row in zip(ks, rows, strict=True)]
    return Table(title, header, rows)


def _curve_tables(evaluation: Evaluation) -> Iterator[Table]:
    """A curve that ends at k = 1 says nothing of the verifier, but a benchmark's rate may still be asked for."""
    benchmark, pooled = evaluation.figures.get("benchmark", {}), evaluation.pooled
    if evaluation.by_policy.most > 1 or (benchmark and not evaluation.is_pooled):
        title = "The best of k attempts by one policy" if pooled else "The best of k attempts"
        yield _curve_table(title, evaluation.by_policy, benchmark, "rm_at_k")
    if pooled and pooled.most > 1:
        yield _curve_table("The best of k attempts, all policies pooled", pooled, benchmark, "pooled_rm_at_k")


def _slice_table(name: str, slices: Mapping[str, Mapping[str, Any]]) -> Table:
    columns = {"rows": "Rows", "resolve_rate": "Resolved", "auc": "AUC", "ece": "ECE"}
    if any(figures["k"] > 1 for figures in slices.values()):
        columns |= {"k": "k", "rm": "RM@k"}
    rows = [[key, *(figures[column] for column in columns)] for key, figures in slices.items()]
    return Table(f"By {name}", [name.capitalize(), *columns.values()], rows)


def tables(evaluation: Evaluation) -> Iterator[Table]:
    """The headline's comes first."""
    if evaluation.headline.picks:
        yield picks_table(evaluation.headline.picks)
    yield _ranking_table(evaluation)
    yield from _curve_tables(evaluation)
    for name in ("policy", "scaffold", "source", "length"):
        slices = evaluation.figures.get(f"by_{name}", {})
        if len(slices) > 1:
            yield _slice_table(name, slices)


def comparison(results: Mapping[str, Evaluation]) -> tuple[list[str], Table]:
    """Each further verifier against the first: a sentence for each, and their paired differences."""
    (first_name, first), *others = results.items()
    picks = first.headline.picks
    columns = {"pooled_rm" if first.is_pooled else "rm": picks.name} if picks else {}
    columns |= {"auc": "AUC", "ece": "ECE"}
    if picks and picks.tasks_that_matter:
        deciding, tasks = next(iter(columns)), picks.tasks_that_matter
    else:
        deciding, tasks = "auc", first.headline.tasks
    phrases = {"better": "is better than", "worse": "is worse than", "unclear": "cannot be told apart from"}
    sentences, rows = [], []
    for name, other in others:
        changes = paired_differences(first, other)
        phrase = phrases[standing_of(changes[deciding], tasks)]
        sentences.append(f"By {columns[deciding]}, {name} {phrase} {first_name}.")
        rows.append([name, *(str(changes[key]) for key in columns)])
    title = "Differences on the same attempts, with paired 95% intervals"
    return sentences, Table(title, [f"Less {first_name}", *columns.values()], rows)
