"""What the store says now: its narrow columns without duplicates, joined with the labels that count."""

import polars as pl

from swerm.records import Control, Label, Retirement, Trajectory, Verdict
from swerm.store import Store
from swerm.store.labels import may_stand


def _first_of_each(frame: pl.DataFrame, key: str, rank: list[pl.Expr]) -> pl.DataFrame:
    """Of the rows that share a key, keeps the first by `rank`. Rows with an empty key all stay.

    Few rows share a key. Sorting the keys' hashes finds those quickly, and only they are ranked.
    """
    has_key = frame[key] != ""
    hashes = frame[key].hash()
    ordered = hashes.filter(has_key).sort()
    repeated = ordered.filter(ordered == ordered.shift())
    if repeated.is_empty():
        return frame
    has_rival = hashes.is_in(repeated.implode()) & has_key
    winners = frame.filter(has_rival).sort(rank).unique(key, keep="first")
    return pl.concat([frame.filter(~has_rival), winners])


def trajectories(store: Store, *columns: str) -> pl.DataFrame:
    """One row a trajectory, and one a rollout slot. Where writers disagree, hashes choose, never arrival order."""
    frame = store.columns(Trajectory, *dict.fromkeys(["id", "digest", "revision", "slot", *columns]))
    frame = _first_of_each(frame, "id", [-pl.col("revision"), pl.col("digest")])
    retired = store.columns(Retirement, "trajectory_id")["trajectory_id"]
    if len(retired):
        frame = frame.filter(~pl.col("id").is_in(retired.implode()))
    return _first_of_each(frame, "slot", [pl.col("id")])


def newest_labels(store: Store) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Each trajectory's newest label of ours, and its newest published one. `resolved` is null where withdrawn."""
    frame = store.columns(Label, "trajectory_id", "resolved", "grader", "verdict_key", "basis", "revision", "suspect")
    rank = [-pl.col("grader"), -pl.col("revision"), pl.col("resolved"), pl.col("verdict_key")]
    ours = _first_of_each(frame.filter(pl.col("grader") > 0), "trajectory_id", rank)
    published = _first_of_each(frame.filter(grader=0), "trajectory_id", rank)
    return ours, published


def _with_labels(rows: pl.DataFrame, ours: pl.DataFrame, published: pl.DataFrame) -> pl.DataFrame:
    """Ours outranks a published label, unless ours was withdrawn.

    `grader` is that of the label that stands. `basis` and `label_revision` describe our newest label even where it
    is a withdrawal, so that the grader knows what it has tried and which revision comes next.
    """
    ours = ours.rename({"trajectory_id": "id", "revision": "label_revision", "suspect": "label_suspect"})
    published = published.select(id="trajectory_id", published="resolved", published_revision="revision")
    rows = rows.join(ours, "id", "left").join(published, "id", "left")
    has_ours, has_published = pl.col("resolved").is_not_null(), pl.col("published").is_not_null()
    grader = pl.when(has_ours).then("grader").when(has_published).then(0)
    return rows.with_columns(
        grader=grader,
        resolved=pl.coalesce("resolved", "published"),
        label_revision=pl.coalesce("label_revision", "published_revision"),
    ).drop("published_revision")


def labels(store: Store) -> pl.DataFrame:
    """The judgement that stands for each id, whatever became of the attempt. `labelled` has the labels to use."""
    ours, published = newest_labels(store)
    ids = pl.concat([ours["trajectory_id"], published["trajectory_id"]]).unique().to_frame("id")
    return _with_labels(ids, ours, published)


def labelled(store: Store, *columns: str) -> pl.DataFrame:
    """Every trajectory, with `resolved` null where it has no label. This is the one place that decides a label.

    `suspect` has the signs of cheating in a pass, and is empty for any other row. It is null for a pass that was
    stored before swerm looked for them.
    """
    rows = _with_labels(trajectories(store, "cut_short", "suspect", *columns), *newest_labels(store))
    had_chance = pl.col("cut_short").fill_null("") == ""
    verdicts = (pl.col("resolved"), pl.col("published"))
    rows = rows.with_columns(pl.when(may_stand(verdict, had_chance)).then(verdict) for verdict in verdicts)
    suspect = pl.when("resolved").then(pl.coalesce("label_suspect", "suspect")).otherwise(pl.lit(""))
    return rows.with_columns(suspect=suspect).drop("label_suspect")


def flags(rows: pl.DataFrame, store: Store) -> pl.DataFrame:
    """An `id` and a `flag` for each flag of these labelled rows: those of our verdict, and those of the attempt."""
    verdicts = store.columns(Verdict, "key", "flags").filter(pl.col("flags") != "[]").unique("key")
    verdicts = verdicts.select(verdict_key="key", flag=pl.col("flags").str.json_decode(pl.List(pl.String)))
    of_verdicts = rows.select("id", "verdict_key").join(verdicts, "verdict_key").select("id", "flag").explode("flag")
    marks = {"cut_short": pl.col("cut_short") != "", "read_history": pl.col("read_history")}
    of_attempts = (rows.filter(is_marked).select("id", flag=pl.lit(name)) for name, is_marked in marks.items())
    of_passes = rows.filter(pl.col("suspect") != "").select("id", flag=pl.col("suspect").str.split(",")).explode("flag")
    return pl.concat([of_verdicts, of_passes, *of_attempts]).unique()


def failed_controls(store: Store) -> pl.DataFrame:
    """The tasks whose newest controls failed, with the reason in `unusable`."""
    controls = store.columns(Control, "instance_id", "revision", "unusable", "basis").sort("revision", "unusable")
    return controls.unique("instance_id", keep="last").filter(pl.col("unusable") != "")
