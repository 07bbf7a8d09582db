"""The command that imports runs."""

from typing import Literal


def import_(
    path: str,
    /,
    *more_paths: str,
    store: str,
    policy: str | None = None,
    source: str | None = None,
    results: str | None = None,
    split: Literal["train", "test"] = "train",
    workers: int | None = None,
) -> bool:
    """Import runs, with their results where they have them.

    Args:
        path: A run folder, a file, an archive, or a Hub data set as owner/name[:split][@revision].
        more_paths: More of the same.
        store: A folder or an s3:// address.
        policy: The policy's name, where the files give none or a wrong one.
        source: The name of the task set.
        results: A results file that lies elsewhere.
        split: With test, the runs are never trained on.
        workers: How many cores to use. Default: all.
    """
    from swerm.display.imports import show_import
    from swerm.recipe import Import
    from swerm.stages.imports import failures_of, import_runs

    options = Import(path=path, policy=policy, source=source, results=results, split=split)
    done = import_runs(store, [path, *more_paths], options, workers)
    show_import(done)
    return failures_of(done) > 0
