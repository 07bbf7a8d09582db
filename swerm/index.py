"""What the store says now: its narrow columns without duplicates, joined with the labels that count."""

import polars as pl

from swerm.records import Control, Label, Trajectory
from swerm.store import Store


def trajectories(store: Store, *columns: str) -> pl.DataFrame:
    """One row a trajectory, and one a rollout slot. Where writers disagree, hashes choose, never arrival order."""
    frame = store.columns(Trajectory, *dict.fromkeys(["id", "digest", "revision", "slot", *columns]))
    for key, rank in (("id", [-pl.col("revision"), pl.col("digest")]), ("slot", [pl.col("id")])):
        twice = frame[key].is_duplicated() & (frame[key] != "")
        frame = pl.concat([frame.filter(~twice), frame.filter(twice).sort(rank).unique(key, keep="first")])
    return frame


def labels(store: Store) -> pl.DataFrame:
    """Ours outranks a published label, and the newest grader wins."""
    frame = store.columns(Label, "trajectory_id", "resolved", "grader", "verdict_key", "basis", "revision")
    frame = frame.rename({"trajectory_id": "id", "revision": "label_revision"})
    ranked = frame.sort(["grader", "label_revision", "resolved", "verdict_key"], descending=[True, True, False, False])
    published = ranked.filter(pl.col("grader") == 0).unique("id", keep="first").select("id", published="resolved")
    return ranked.unique("id", keep="first").join(published, "id", "left")


def labelled(store: Store, *columns: str) -> pl.DataFrame:
    """Every trajectory, with `resolved` null where it has no label."""
    return trajectories(store, *columns).join(labels(store), "id", "left")


def failed_controls(store: Store) -> pl.DataFrame:
    """The tasks whose newest controls failed, with the reason in `unusable`."""
    controls = store.columns(Control, "instance_id", "revision", "unusable", "basis").sort("revision", "unusable")
    return controls.unique("instance_id", keep="last").filter(pl.col("unusable") != "")
