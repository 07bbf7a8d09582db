"""The one rule by which task ids are compared."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import polars as pl


def canonical_id(instance_id: str) -> str:
    """The form in which two ids of one task are equal.

    Image names are in lower case, so harnesses and exporters often write a task's id in lower case too.
    """
    return instance_id.strip().lower()


def canonical_ids(instance_ids: "pl.Expr") -> "pl.Expr":
    """`canonical_id` for a whole column."""
    return instance_ids.str.strip_chars().str.to_lowercase()
