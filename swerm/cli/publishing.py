"""The command that publishes to the Hub."""

from pathlib import Path


def push(folder: Path, repo_id: str, *, public: bool = False, overwrite: bool = False) -> None:
    """Publish a built data set or a trained model as one Hub commit.

    Args:
        public: Allow a repository that is public, and make a new one so. A private one stays private.
        overwrite: Replace another model that swerm pushed there. Your own files are never replaced.
    """
    from swerm.display.publish import show_push
    from swerm.stages import publish

    show_push(publish.push(folder, repo_id, not public, overwrite))
