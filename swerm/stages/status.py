"""`swerm status`: what is done, what is left, what went wrong and what it cost."""

import json
from pathlib import Path
from typing import Any

import polars as pl

from swerm.display.console import say, table
from swerm.records import Incident
from swerm.store import Store, index

SHOWN = 20
_RESOLVED = pl.col("resolved")
_COUNTS = {
    "trajectories": pl.len(),
    "resolved": _RESOLVED.sum(),
    "unresolved": (~_RESOLVED).sum(),
    "unlabelled": _RESOLVED.null_count(),
    "resolve_rate": _RESOLVED.mean(),
    "cost": pl.col("cost").sum(),
}


def _open_incidents(store: Store, rows: pl.DataFrame) -> dict[str, int]:
    """By cause, without those whose work was done later."""
    incidents = store.columns(Incident, "subject", "cause").unique()
    if len(incidents):
        done = pl.concat([rows["slot"], rows.filter(pl.col("grader") > 0)["id"]]).to_frame("subject")
        incidents = incidents.join(done, "subject", "anti")
    return dict(incidents.group_by("cause").len().sort("len", "cause", descending=[True, False]).rows())


def status(store: Store) -> dict[str, Any]:
    rows = index.labelled(store, "instance_id", "policy", "source", "cost", "masked", "read_history")
    differing = rows.filter(pl.col("published") != _RESOLVED).sort("id")
    return {
        **rows.select(**_COUNTS).row(0, named=True),
        "tasks": rows["instance_id"].n_unique(),
        "labelled_here": (rows["grader"] > 0).sum(),
        "secrets_masked": rows["masked"].sum(),
        "read_git_history": rows["read_history"].sum(),
        **{f"by_{name}": rows.group_by(name).agg(**_COUNTS).sort(name).to_dicts() for name in ("policy", "source")},
        "disagreements": differing.select("id", "instance_id", "policy", "published", ours="resolved").to_dicts(),
        "unusable_tasks": dict(
            index.failed_controls(store).sort("instance_id").select("instance_id", "unusable").rows()
        ),
        "errors": _open_incidents(store, rows),
    }


def show_status(recipe_path: Path | None, location: str | None, as_json: bool) -> None:
    left: dict[str, Any] = {}
    if recipe_path:
        from swerm.collectors.rollouts.plan import plan, rollouts_by_policy
        from swerm.collectors.tasks import select_tasks
        from swerm.recipe import load_recipe

        recipe = load_recipe(recipe_path)
        store = Store(location or recipe.store, create=True)
        left["rollouts_left"] = dict(rollouts_by_policy(plan(recipe, select_tasks(recipe), store)))
    else:
        store = Store(location or "store")
    figures = status(store) | left
    if as_json:
        print(json.dumps(figures, indent=2))
        return
    say(
        "{trajectories:,} trajectories of {tasks:,} tasks: {resolved:,} resolved, {unresolved:,} unresolved, "
        "{unlabelled:,} unlabelled; {labelled_here:,} labelled here.\nCost ${cost:,.2f}; {secrets_masked:,} secrets "
        "masked; {read_git_history:,} looked for other commits in git.".format(**figures)
    )
    counts = ["Trajectories", "Resolved", "Unresolved", "Unlabelled", "Rate", "Cost"]
    sections = {
        "by_policy": ["Policy", *counts],
        "by_source": ["Source", *counts],
        "rollouts_left": ["Policy", "Rollouts left"],
        "disagreements": ["Our verdict differs for", "Task", "Policy", "Published", "Ours"],
        "unusable_tasks": ["Unusable task", "Reason"],
        "errors": ["Error", "Count"],
    }
    for name, header in sections.items():
        if entries := figures.get(name):
            lines = list(entries.items()) if isinstance(entries, dict) else [list(entry.values()) for entry in entries]
            say("")
            table(header, lines[:SHOWN])
            if lines[SHOWN:]:
                say(f" and {len(lines) - SHOWN:,} more; see --json")
