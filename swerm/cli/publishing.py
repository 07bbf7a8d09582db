"""The command that publishes to the Hub."""

from pathlib import Path


def push(folder: Path, repo_id: str, *, public: bool = False) -> None:
    """Publish a built data set or a trained model as one Hub commit.

    Args:
        public: Make a new repository public. An existing one keeps its visibility.
    """
    from swerm.pipeline import publish

    publish.push(folder, repo_id, not public)
