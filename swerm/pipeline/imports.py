"""The import stage."""

from collections.abc import Sequence

from swerm.collectors.importer import Importer, check_paths
from swerm.console import say, warn
from swerm.parallel import cores
from swerm.recipe import Import, Recipe
from swerm.store import Store


def import_runs(store: str, paths: Sequence[str], options: Import, workers: int | None = None) -> int:
    """Returns the number of files and rows that were refused."""
    check_paths([*paths, options.results])
    done = Importer(Store(store, create=True), options).run(paths, workers or cores())
    for problem in done.refused:
        warn(f"Refused {problem}")
    if others := done.passed_over:
        warn(f"No trajectory in {', '.join(others[:5])}" + (f" and {len(others) - 5:,} more" if others[5:] else ""))
    say(
        f"Import: {done.found:,} trajectories, {done.new:,} new; {done.resolved:,} resolved, {done.unresolved:,} "
        f"unresolved, {done.found - done.resolved - done.unresolved:,} unlabelled; {done.masked:,} secrets masked."
    )
    return len(done.refused)


def import_all(recipe: Recipe) -> int:
    check_paths(path for options in recipe.imports for path in (options.path, options.results))
    return sum(import_runs(recipe.store, [options.path], options) for options in recipe.imports)
