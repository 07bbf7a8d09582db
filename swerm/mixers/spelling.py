"""One spelling for each task and repository, however a source or an exporter writes it."""

import polars as pl

from swerm.records import upstream_repo
from swerm.support.task_ids import canonical_ids

# What is appended to a task's id to name one attempt at it: a number, the letters of a Harbor trial, or a word.
_ATTEMPT = r"_\d+|__[a-z0-9]{7}|[._-](?:run|attempt|sample|trial|rollout|seed)[_-]?\d+"


def task_key(instance_id: pl.Expr) -> pl.Expr:
    """Undoes what image names and exporters do to `owner__name-123`, such as `_1776_` for `__` or an appended `_0`."""
    key = canonical_ids(instance_id.fill_null(""))
    key = key.str.replace(r"^.*sweb\.eval\.\w+\.([^:]+)(?::.*)?$", "${1}")
    key = key.str.replace("_1776_", "__", literal=True).str.replace(r"^([a-z0-9-]+)_s_([\w.-]+-\d+)$", "${1}__${2}")
    key = key.str.replace(r"^([\w.-]+)/([\w.-]+)[#-](\d+)$", "${1}__${2}-${3}")
    return key.str.replace(rf"^(.+__.+-\d+)(?:{_ATTEMPT})$", "${1}")


def repo_key(name: str) -> str:
    """`owner/name` in lower case, or the bare name where a source gives no owner."""
    name = name.strip().lower().rstrip("/").removesuffix(".git")
    if "://" in name or name.startswith(("git@", "github.com/")):
        name = "/".join(name.replace(":", "/").split("/")[-2:])
    return upstream_repo(name) or name.replace("__", "/")


def bare_name(repo: pl.Expr) -> pl.Expr:
    return repo.str.split("/").list.last()


def with_full_repos(rows: pl.DataFrame) -> pl.DataFrame:
    """Spells `repo` one way. A row without one takes it from its `task`, and a bare name takes its only known owner."""
    keys = {name: repo_key(name) for name in rows["repo"].drop_nulls().unique()}
    rows = rows.with_columns(pl.col("repo").fill_null("").replace(keys))
    unnamed = rows.filter(~pl.col("repo").str.contains("/", literal=True))["task"].unique()
    from_ids = {task: upstream_repo(task) or None for task in unnamed if "__" in task}
    from_id = pl.col("task").replace_strict(from_ids, default=None, return_dtype=pl.String)
    rows = rows.with_columns(repo=pl.coalesce(from_id, "repo"))
    full_names: dict[str, list[str]] = {}
    for repo in rows["repo"].unique():
        if "/" in repo:
            full_names.setdefault(repo.rpartition("/")[2], []).append(repo)
    only_owners = {name: repos[0] for name, repos in full_names.items() if name and len(repos) == 1}
    return rows.with_columns(pl.col("repo").replace(only_owners))
