"""The import stage."""

from collections.abc import Sequence

from swerm.collectors.imports.importer import check_paths, import_into
from swerm.collectors.imports.summary import Imported
from swerm.recipe import Import, Recipe
from swerm.store import Store
from swerm.support.parallel import cores


def import_runs(store: str, paths: Sequence[str], options: Import, workers: int | None = None) -> Imported:
    check_paths([*paths, options.results])
    return import_into(Store(store, create=True), paths, options, workers or cores())


def import_all(recipe: Recipe) -> list[Imported]:
    check_paths(path for options in recipe.imports for path in (options.path, options.results))
    return [import_runs(recipe.store, [options.path], options) for options in recipe.imports]


def found_nothing(done: Imported) -> bool:
    """Whether there were files, and none of them held a trajectory or a fault."""
    return bool(done.ledger.not_read) and not done.met_any and not done.ledger.faults


def failures_of(done: Imported) -> int:
    """The number of files and rows that were refused, and of results that could not be used."""
    return 1 if found_nothing(done) else done.ledger.faults
