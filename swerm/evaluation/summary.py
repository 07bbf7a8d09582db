"""An evaluation as tables and sentences, for the terminal and the report alike."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from swerm.evaluation.figures import Evaluation, difference, with_interval


class Table(NamedTuple):
    header: list[str]
    rows: list[list[Any]]


def _some_k(rates: Mapping[str, float]) -> list[str]:
    ks = list(rates)
    return ks if len(ks) <= 8 else [k for k in ks if int(k).bit_count() == 1 or k == ks[-1]]


def sentences(figures: Mapping[str, Any]) -> list[str]:
    fewest, most = figures["candidates"].values()
    ranked = "each policy's candidates for a task are" if "pooled" in figures else "a task's candidates are"
    lines = [f"{figures['rows']:,} attempts at {figures['tasks']:,} tasks. Brackets hold 95% intervals over tasks."]
    lines.append(f"For RM@k, {ranked} ranked together: {f'{fewest} to ' * (fewest < most)}{most} of them.")
    if fewest < most:
        lines[-1] += " Each such set counts once, and one with fewer than k candidates offers all that it has."
    return lines


def tables(figures: Mapping[str, Any]) -> Iterator[Table]:
    intervals, shortcuts, most = figures["intervals"], figures["shortcuts"], str(figures["candidates"]["most"])
    own = ["verifier", with_interval(figures["auc"], intervals["auc"]), figures["auc_within_task"]]
    own += [figures["auc_within_policy"], figures["rm_at_k"][most], with_interval(figures["ece"], intervals["ece"])]
    others = [[f"{name} alone", *views.values(), None] for name, views in shortcuts.items()]
    yield Table(["Scorer", "AUC", "Within a task", "Within a policy", f"RM@{most}", "ECE"], [own, *others])
    curve = Table(["k", "RM@k", "pass@1", "Oracle"], [])
    for k in _some_k(figures["rm_at_k"]):
        rate = with_interval(figures["rm_at_k"][k], intervals["rm_at_k"][k])
        curve.rows.append([k, rate, figures["pass_at_1"], figures["oracle_at_k"][k]])
    if benchmark := figures.get("benchmark"):
        curve.header.append(f"RM@k over all {benchmark['tasks']:,} tasks")
        for row in curve.rows:
            row.append(benchmark["rm_at_k"][row[0]])
    yield curve
    if pooled := figures.get("pooled"):
        rows = [[k, pooled["rm_at_k"][k], pooled["oracle_at_k"][k]] for k in _some_k(pooled["rm_at_k"])]
        yield Table(["k, all policies pooled", "RM@k", "Oracle"], rows)
    for name in ("policy", "source", "length"):
        if len(slices := figures.get(f"by_{name}", {})) > 1:
            header = [name.capitalize(), "Rows", "Resolved", "AUC", "ECE", "k", "RM@k"]
            yield Table(header, [[key, *values.values()] for key, values in slices.items()])


def comparison(results: Mapping[str, Evaluation]) -> Table:
    (first_name, first), *others = results.items()
    header = [f"Less {first_name}", "AUC", "ECE", f"RM@{first.figures['candidates']['most']}"]
    changes = {name: difference(first, other).values() for name, other in others}
    return Table(
        header, [[name, *(with_interval(*change.values()) for change in row)] for name, row in changes.items()]
    )
