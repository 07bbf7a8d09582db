"""Keeps held-out tasks out of training, whatever their id, source, spelling or state of labelling."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain

import polars as pl

from swerm.mixers import splits
from swerm.mixers.issues import Issues, find_issues
from swerm.mixers.spelling import bare_name, task_key, with_full_repos
from swerm.recipe import Mix

IN_HELD_OUT_SPLIT = "also in a held-out split"
SAME_ISSUE = "same issue as a held-out task"
EXCLUDED = "in an excluded benchmark"


@dataclass(frozen=True, slots=True)
class NamedTask:
    """A task that the recipe keeps out of training. The store need not have any attempt at it."""

    instance_id: str
    repo: str
    statement: str
    is_test: bool
    """Whether it is of a test source, and not of a benchmark in `exclude`."""


def as_rows(tasks: Sequence[NamedTask]) -> pl.DataFrame:
    """Rows with no label, whose digests are of no stored trajectory."""
    schema = dict.fromkeys(["digest", "instance_id", "repo", "text"], pl.String) | {"held_out": pl.Boolean}
    values = [(f"named-{n}", t.instance_id, t.repo, t.statement, t.is_test) for n, t in enumerate(tasks)]
    return pl.DataFrame(values, pl.Schema(schema), orient="row")


def _is_task_of(held: pl.DataFrame) -> pl.Expr:
    return pl.col("task").is_in(held["task"].unique().implode()) & (pl.col("task") != "")


def _is_repo_of(held: pl.DataFrame) -> pl.Expr:
    """A name that is still bare could be that of any owner's repository."""
    repo = pl.col("repo")
    repos = held.select("repo").unique().filter(repo != "")
    as_given = repos["repo"].implode()
    bare = repos.select(bare_name(repo))["repo"].implode()
    return repo.is_in(as_given) | repo.is_in(bare) | bare_name(repo).is_in(as_given)


def _is_issue_of(held: pl.DataFrame, rows: pl.DataFrame, issues: Issues) -> pl.Expr:
    """Any attempt at a task can give its text, and one attempt with a held-out text rules out its whole task."""
    texts = pl.concat([held["issue"], rows.filter(_is_task_of(held))["issue"]])
    has_text = pl.col("issue").is_in(issues.with_other_wordings(texts).implode()).fill_null(False)
    return has_text | _is_task_of(rows.filter(has_text))


def split_rows(
    stored: pl.DataFrame, texts: Iterable[pl.DataFrame], named: Sequence[NamedTask], mix: Mix
) -> tuple[pl.DataFrame, list[str]]:
    """The rows with their splits, and the groups to pin.

    `stored` has `digest`, `instance_id`, `repo`, `held_out` and `resolved`, and `texts` have `digest` and `task`.
    The result's `barred` says why a row of `train` must not be trained on. `held_out_in_pool` also covers the rows
    that only something outside the pool holds out: a test source's task, or a test run with no label.
    """
    outside = as_rows(named)
    rows = pl.concat(
        [stored.with_columns(is_stored=True), outside.drop("text").with_columns(is_stored=False)], how="diagonal"
    )
    rows = with_full_repos(rows.with_columns(task=task_key(pl.col("instance_id"))))
    statements = outside.select("digest", task="text", is_statement=True)
    issues = find_issues(rows, chain([statements], texts))
    rows = rows.join(issues.of_row, "digest", "left")

    is_excluded = ~pl.col("is_stored") & ~pl.col("held_out")
    benchmark, rows = rows.filter(is_excluded), rows.filter(~is_excluded)
    test_tasks = rows.filter(~pl.col("is_stored"))
    rows, pinned = splits.assign(rows.with_columns(pl.col("held_out") | _is_task_of(test_tasks)), mix)

    held = rows.filter(pl.col("split") != "train")
    in_held_out_split = pl.col("group").is_in(held["group"].unique().implode()) | _is_task_of(held)
    if mix.split_by == "repo":
        in_held_out_split |= _is_repo_of(held)
    excluded = _is_issue_of(benchmark, rows, issues) | _is_task_of(benchmark)
    if mix.exclude_by == "repo":
        excluded |= _is_repo_of(benchmark)
    reasons = {IN_HELD_OUT_SPLIT: in_held_out_split, SAME_ISSUE: _is_issue_of(held, rows, issues), EXCLUDED: excluded}
    barred = pl.coalesce(pl.when(fits).then(pl.lit(reason)) for reason, fits in reasons.items())

    def is_tested_among(known: pl.DataFrame) -> pl.Expr:
        tested = known.filter("held_out")
        return _is_task_of(tested) | _is_issue_of(tested, known, issues)

    only_outside = is_tested_among(rows) & ~is_tested_among(rows.drop_nulls("resolved"))
    rows = rows.with_columns(barred=barred, held_out_in_pool=pl.col("held_out") | only_outside)
    return rows.filter("is_stored").drop("is_stored", "issue"), pinned
