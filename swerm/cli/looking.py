"""The commands that show what a store holds."""

from json import dumps
from pathlib import Path
from typing import Annotated, Literal

from cyclopts import Group, Parameter

from swerm.errors import UserError
from swerm.support.filters import NO_FILTERS, Filters

FilterFlags = Annotated[Filters, Parameter(name="*", show_default=False, group=Group("Filters", sort_key=1))]
"""Gives a command one flag for each filter."""

TABLE_ROWS = 50


def status(recipe: Path | None = None, *, store: str | None = None, json: bool = False) -> None:
    """Show what a store holds. With a recipe, also what is left to do.

    Args:
        recipe: A recipe, whose store is shown.
        store: A folder, an s3:// address or a published pool. Default: the recipe's, or else ./store.
        json: Print every figure as JSON.
    """
    from swerm.display.status import show_status
    from swerm.stages.status import status, status_of_recipe
    from swerm.store import Store

    figures = status_of_recipe(recipe, store) if recipe else status(Store(store or "store"))
    if json:
        print(dumps(figures, indent=2))
    else:
        show_status(figures)


def list_(
    store: str = "store",
    *,
    filters: FilterFlags = NO_FILTERS,
    format: Literal["table", "csv", "json"] | None = None,
    csv: bool = False,
    json: bool = False,
    sort: Literal["task", "shortest", "longest"] = "task",
    limit: int | None = None,
) -> None:
    """List the trajectories of a store that pass the filters.

    Args:
        store: A folder, an s3:// address or a published pool.
        format: How to print them. Default: a table.
        csv: Short for --format csv.
        json: Short for --format json.
        sort: The order of the rows.
        limit: The most rows to print, or 0 for all. Default: 50 in a table, and otherwise all.
    """
    from swerm.display.listing import Format, show_listing
    from swerm.stages.listing import list_trajectories

    formats: set[Format] = {format} if format else set()
    if csv:
        formats.add("csv")
    if json:
        formats.add("json")
    if len(formats) > 1:
        raise UserError(f"Choose one format, not {' and '.join(sorted(formats))}.")
    format = formats.pop() if formats else "table"
    if limit is None and format == "table":
        limit = TABLE_ROWS
    show_listing(list_trajectories(store, filters, sort, limit), format)


def show(id: str, *, store: str = "store", all: bool = False, prompt: bool = False) -> None:
    """Show one trajectory in short: its issue, last steps, patch, test log and verdict.

    Args:
        id: A trajectory's id, the start of one, or a task's id.
        store: A folder, an s3:// address or a published pool.
        all: Show every step and the whole log, with nothing cut.
        prompt: Show the verifier's whole prompt instead.
    """
    from swerm.display.listing import show_listing
    from swerm.display.show import show_prompt, show_trajectory
    from swerm.stages.listing import Listing
    from swerm.stages.show import find_trajectory

    found = find_trajectory(id, store)
    if isinstance(found, Listing):
        show_listing(found)
    elif prompt:
        show_prompt(found.trajectory)
    else:
        show_trajectory(found, whole=all)
