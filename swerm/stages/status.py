"""`swerm status`: what is done, what is left, what went wrong and what it cost."""

from pathlib import Path
from typing import Any

import polars as pl

from swerm.records import Incident
from swerm.store import Store, index
from swerm.store.lengths import with_lengths
from swerm.store.selection import select
from swerm.support.filters import NO_FILTERS

Status = dict[str, Any]
"""The figures, as `--json` prints them."""

WINDOWS = (8192, 32_768, 131_072, 262_144)
"""Usual context windows, for which the rows that would not fit are counted."""

_RESOLVED = pl.col("resolved")
_COUNTS = {
    "trajectories": pl.len(),
    "resolved": _RESOLVED.sum(),
    "unresolved": (~_RESOLVED).sum(),
    "unlabelled": _RESOLVED.null_count(),
    "resolve_rate": _RESOLVED.mean(),
    "cost": pl.col("cost").sum(),
}
_QUANTILES = {"shortest": 0.0, "p10": 0.1, "median": 0.5, "p90": 0.9, "p99": 0.99, "longest": 1.0}


def _open_incidents(store: Store, rows: pl.DataFrame) -> dict[str, int]:
    """By cause, without those whose work was done later."""
    incidents = store.columns(Incident, "subject", "cause").unique()
    if len(incidents):
        done = pl.concat([rows["slot"], rows.filter(pl.col("grader") > 0)["id"]]).to_frame("subject")
        incidents = incidents.join(done, "subject", "anti")
    return dict(incidents.group_by("cause").len().sort("len", "cause", descending=[True, False]).rows())


def _spread(lengths: pl.Series) -> dict[str, int]:
    ordered = lengths.sort()
    return {name: ordered[round(share * (len(ordered) - 1))] for name, share in _QUANTILES.items()}


def _lengths(store: Store, rows: pl.DataFrame) -> dict[str, Any]:
    """In tokens. The spread is given for each label too, since a model can learn a label from length alone."""
    rows = with_lengths(rows.select("id", "digest", "resolved", "text_bytes"), store, quick=True)
    known = rows.select("resolved", "length", "length_is_estimate").drop_nulls("length")
    groups = {"all": known, "resolved": known.filter(_RESOLVED), "unresolved": known.filter(~_RESOLVED)}
    return {
        "estimated": known["length_is_estimate"].sum(),
        "unknown": len(rows) - len(known),
        "spread": {name: _spread(group["length"]) for name, group in groups.items() if len(group)},
        "longer_than": {str(window): (known["length"] > window).sum() for window in WINDOWS},
    }


def _flags(store: Store, rows: pl.DataFrame) -> list[dict[str, Any]]:
    flags = index.flags(rows, store)
    flagged = rows.select("id", "resolved").join(flags, "id")
    return flagged.group_by("flag").agg(trajectories=pl.len(), resolved=_RESOLVED.sum()).sort("flag").to_dicts()


def status(store: Store) -> Status:
    rows = select(store, NO_FILTERS, "instance_id", "policy", "source", "cost", "masked")
    differing = rows.filter(pl.col("published") != _RESOLVED).sort("id")
    unusable = index.failed_controls(store).sort("instance_id")
    return {
        **rows.select(**_COUNTS).row(0, named=True),
        "tasks": rows["instance_id"].n_unique(),
        "labelled_here": (rows["grader"] > 0).sum(),
        "flagged_passes": (rows["suspect"] != "").sum(),
        "secrets_masked": rows["masked"].sum(),
        "read_git_history": rows["read_history"].sum(),
        "by_policy": rows.group_by("policy").agg(**_COUNTS).sort("policy").to_dicts(),
        "by_source": rows.group_by("source").agg(**_COUNTS).sort("source").to_dicts(),
        "lengths": _lengths(store, rows),
        "flags": _flags(store, rows),
        "disagreements": differing.select("id", "instance_id", "policy", "published", ours="resolved").to_dicts(),
        "unusable_tasks": dict(unusable.select("instance_id", "unusable").rows()),
        "errors": _open_incidents(store, rows),
    }


def status_of_recipe(recipe_path: Path, location: str | None) -> Status:
    """The figures of the recipe's store, or of that at `location`, and the rollouts that are left."""
    from swerm.collectors.rollouts.plan import plan, rollouts_by_policy
    from swerm.collectors.tasks import select_tasks
    from swerm.recipe import load_recipe

    recipe = load_recipe(recipe_path)
    store = Store(location or recipe.store, create=True)
    left = dict(rollouts_by_policy(plan(recipe, select_tasks(recipe), store)))
    return status(store) | {"rollouts_left": left}
