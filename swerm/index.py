"""What the store says now: its narrow columns without duplicates, joined with the labels that count."""

import polars as pl

from swerm.records import Control, Label, Retirement, Trajectory
from swerm.store import Store


def _first_of_each(frame: pl.DataFrame, key: str, rank: list[pl.Expr]) -> pl.DataFrame:
    """Rows with no key all stay. Few rows share a key, so hashes find them, and only they are sorted."""
    keyed = frame[key] != ""
    hashes = frame[key].hash()
    ordered = hashes.filter(keyed).sort()
    if (shared := ordered.filter(ordered == ordered.shift())).is_empty():
        return frame
    twice = hashes.is_in(shared.implode()) & keyed
    return pl.concat([frame.filter(~twice), frame.filter(twice).sort(rank).unique(key, keep="first")])


def trajectories(store: Store, *columns: str) -> pl.DataFrame:
    """One row a trajectory, and one a rollout slot. Where writers disagree, hashes choose, never arrival order."""
    frame = store.columns(Trajectory, *dict.fromkeys(["id", "digest", "revision", "slot", *columns]))
    frame = _first_of_each(frame, "id", [-pl.col("revision"), pl.col("digest")])
    retired = store.columns(Retirement, "trajectory_id")["trajectory_id"]
    if len(retired):
        frame = frame.filter(~pl.col("id").is_in(retired.implode()))
    return _first_of_each(frame, "slot", [pl.col("id")])


def labels(store: Store) -> pl.DataFrame:
    """Ours outranks a published label, and the newest grader wins."""
    frame = store.columns(Label, "trajectory_id", "resolved", "grader", "verdict_key", "basis", "revision")
    frame = frame.rename({"trajectory_id": "id", "revision": "label_revision"})
    rank = [-pl.col("grader"), -pl.col("label_revision"), pl.col("resolved"), pl.col("verdict_key")]
    published = _first_of_each(frame.filter(grader=0), "id", rank).select("id", published="resolved")
    return _first_of_each(frame, "id", rank).join(published, "id", "left")


def labelled(store: Store, *columns: str) -> pl.DataFrame:
    """Every trajectory, with `resolved` null where it has no label."""
    return trajectories(store, *columns).join(labels(store), "id", "left")


def failed_controls(store: Store) -> pl.DataFrame:
    """The tasks whose newest controls failed, with the reason in `unusable`."""
    controls = store.columns(Control, "instance_id", "revision", "unusable", "basis").sort("revision", "unusable")
    return controls.unique("instance_id", keep="last").filter(pl.col("unusable") != "")
