"""Publishes a built data set or a trained model as one commit, so that readers see the old version or the new."""

import logging
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TypeVar

from huggingface_hub import CommitOperationAdd, CommitOperationDelete, HfApi
from huggingface_hub.errors import (
    HfHubHTTPError,
    HFValidationError,
    LocalEntryNotFoundError,
    RemoteEntryNotFoundError,
    RepositoryNotFoundError,
)

# The Hub's client uses httpx in its release 1 and httpx2 in release 2, and exports either under this name.
from huggingface_hub.utils import httpx  # type: ignore[attr-defined]
from huggingface_hub.utils.tqdm import disable_progress_bars

from swerm.errors import UserError
from swerm.outputs import kinds
from swerm.publish.changes import Changes, plan_changes
from swerm.publish.parts import Part, parts_of
from swerm.publish.repository import Repository
from swerm.publish.secrets import find_secret
from swerm.store.manifest import FILE, Manifest, load_manifest
from swerm.support.masking import mask
from swerm.support.parallel import cores, ordered_map
from swerm.support.retries import with_retries

logger = logging.getLogger(__name__)
FIRST_WAIT = 2.0
R = TypeVar("R")


def _is_passing(error: BaseException) -> bool:
    """A commit that raced another (409, 412), a rate limit, or trouble at the Hub or on the way there."""
    if isinstance(error, HfHubHTTPError):
        return error.response.status_code in (408, 409, 412, 429) or error.response.status_code >= 500
    # A download that failed raises LocalEntryNotFoundError.
    return isinstance(error, httpx.TransportError | LocalEntryNotFoundError)


def _retried(repo_id: str, call: Callable[[], R]) -> R:
    disable_progress_bars()
    try:
        return with_retries(call, _is_passing, attempts=8, first_wait=FIRST_WAIT, longest_wait=120)
    except (httpx.HTTPError, HFValidationError, LocalEntryNotFoundError, RuntimeError) as error:
        raise UserError(
            f"The push to {repo_id} failed: {mask(' '.join(str(error).split()))[:300]} "
            "Check the name, and that HF_TOKEN may write to it. Pushing again is safe."
        ) from None


def _refuse_public(repo_id: str, is_private: bool | None, wants_private: bool) -> None:
    if wants_private and not is_private:
        raise UserError(
            f"{repo_id} is public, so anyone could read what is pushed to it. If that is meant, give --public, or put "
            "private = false under [publish] in the recipe. Otherwise make it private, or choose another repository."
        )


def _check_owner(repo_id: str) -> None:
    """The Hub would create a repository under the token's owner, and then not find it by the short name."""
    if "/" not in repo_id:
        raise UserError(f"{repo_id} names no owner. Write the repository as OWNER/{repo_id}.")


def check_destination(repo_id: str, private: bool) -> None:
    """Refuses a recipe's repository before money is spent. An outage passes: the push itself asks again."""
    _check_owner(repo_id)
    try:
        _refuse_public(repo_id, HfApi().repo_info(repo_id, repo_type="dataset", timeout=10).private, private)
    except HFValidationError as error:
        raise UserError(f"publish.repo_id is not a repository's name: {error}") from None
    except httpx.HTTPError:
        return


def check_no_collapse(manifest: Manifest, repo_id: str, share: float) -> None:
    """Refuses a data set that has lost most of the published one's rows or resolve rate."""

    def published() -> Manifest | None:
        try:
            return load_manifest(Path(HfApi().hf_hub_download(repo_id, f"{manifest.name}/{FILE}", repo_type="dataset")))
        except (RepositoryNotFoundError, RemoteEntryNotFoundError):
            return None

    last = _retried(repo_id, published)
    if last is None:
        return
    rows, before = (sum(map(len, version.splits.values())) for version in (manifest, last))
    if rows < share * before or manifest.resolve_rate < share * last.resolve_rate:
        raise UserError(
            f"The push is blocked: the data set has {rows:,} rows and a resolve rate of {manifest.resolve_rate:.0%}, "
            f"where {repo_id} has {before:,} and {last.resolve_rate:.0%}. "
            "If that is meant, publish it with `swerm push`."
        )


class _Push:
    def __init__(self, folder: Path, repo_id: str, private: bool, overwrite: bool) -> None:
        self._folder, self._repo_id, self._private, self._overwrite = folder, repo_id, private, overwrite
        self._api, self._parts = HfApi(), parts_of(folder)
        self._type = "model" if self._parts[0].kind is kinds.MODEL else "dataset"
        self._unsearched = _data_files(self._parts)
        self._shown: Changes | None = None

    def attempt(self) -> tuple[str, bool]:
        """Starts from the Hub's present head, so it is right again after a race, or a timeout whose commit did land."""
        try:
            info = self._api.repo_info(self._repo_id, repo_type=self._type)
        except RepositoryNotFoundError:
            self._refuse_secrets(list(self._unsearched))
            self._api.create_repo(self._repo_id, repo_type=self._type, private=self._private, exist_ok=True)
            info = self._api.repo_info(self._repo_id, repo_type=self._type)
        _refuse_public(self._repo_id, info.private, self._private)
        repository = Repository(self._api, self._repo_id, self._type, str(info.sha))
        changes = plan_changes(repository, self._folder, self._parts, self._overwrite)
        if not changes.send and not changes.delete:
            return repository.head, self._shown is not None
        self._refuse_secrets(changes.send)
        if changes != self._shown:
            _show(changes, f"the {'private' if info.private else 'public'} repository {self._repo_id}")
            self._shown = changes
        return self._commit(changes, repository.head), True

    def _refuse_secrets(self, paths: Iterable[str]) -> None:
        files = {path: self._unsearched[path] for path in paths if path in self._unsearched}
        places = ordered_map(find_secret, files.values(), cores(), fork=True)
        for (path, file), place in zip(files.items(), places, strict=True):
            if place:
                raise UserError(
                    f"Nothing was pushed: {file} holds a secret or a local path ({place}). Build it again with "
                    "`swerm build`, which masks them. A build from an older manifest gives its old bytes, unmasked."
                )
            del self._unsearched[path]

    def _commit(self, changes: Changes, parent: str) -> str:
        additions = [CommitOperationAdd(path, file.source) for path, file in sorted(changes.send.items())]
        deletions = [CommitOperationDelete(path) for path in changes.delete]
        subject = ", ".join(part.folder or "the model" for part in self._parts)
        done = self._api.create_commit(
            self._repo_id,
            [*additions, *deletions],
            commit_message=f"Update {subject} with swerm",
            repo_type=self._type,
            parent_commit=parent,
        )
        return done.oid


def _data_files(parts: list[Part]) -> dict[str, Path]:
    """The files that hold text of trajectories, by their paths in the repository."""
    return {
        part.path_of(name): file.source
        for part in parts
        for name, file in part.files.items()
        if part.kind is not kinds.MODEL and isinstance(file.source, Path)
    }


def _show(changes: Changes, destination: str) -> None:
    lines = [f"  send    {path} ({file.content.size:,} bytes)" for path, file in sorted(changes.send.items())]
    lines += [f"  delete  {path}" for path in changes.delete]
    lines += [f"  keep    {path}, which is yours" for path in changes.kept]
    logger.info("\n".join([f"Push: to {destination}:", *lines]))


def push(folder: Path, repo_id: str, private: bool = True, overwrite: bool = False) -> tuple[str, bool]:
    """The commit that holds the folder's content, and whether this call changed anything."""
    _check_owner(repo_id)
    return _retried(repo_id, _Push(folder, repo_id, private, overwrite).attempt)
