"""Publishes a built data set or a trained model as one commit, so that readers see the old version or the new."""

import hashlib
from pathlib import Path

import httpx2
from huggingface_hub import CommitOperationAdd, CommitOperationDelete, HfApi, RepoFile
from huggingface_hub.errors import HfHubHTTPError, HFValidationError, RemoteEntryNotFoundError, RepositoryNotFoundError
from huggingface_hub.utils.tqdm import disable_progress_bars
from tenacity import Retrying, retry_if_exception, stop_after_attempt, wait_random_exponential

from swerm.errors import UserError
from swerm.manifest import FILE, Manifest, load_manifest
from swerm.masking import mask
from swerm.model import META_FILE
from swerm.publish.card import configs_in, merged_card

CARD = "README.md"
FIRST_WAIT = 2.0
_WEIGHTS = ("model", "adapter_")


def _is_passing(error: BaseException) -> bool:
    """A commit that raced another (409, 412), a rate limit, or trouble at the Hub or on the way there."""
    if isinstance(error, HfHubHTTPError):
        return error.response.status_code in (408, 409, 412, 429) or error.response.status_code >= 500
    return isinstance(error, httpx2.TransportError)


def _is_same(operation: CommitOperationAdd, remote: RepoFile | None) -> bool:
    if remote is None or remote.size != operation.upload_info.size:
        return False
    if remote.lfs:
        return remote.lfs.sha256 == operation.upload_info.sha256.hex()
    with operation.as_file() as file:
        return remote.blob_id == hashlib.sha1(b"blob %d\0" % remote.size + file.read()).hexdigest()


def _commit(api: HfApi, folder: Path, repo_id: str, kind: str, private: bool) -> tuple[str, bool]:
    """Starts from the Hub's present head, so it is right again after a race, or a timeout whose commit did land."""
    api.create_repo(repo_id, repo_type=kind, private=private, exist_ok=True)
    head = api.repo_info(repo_id, repo_type=kind).sha
    tree = api.list_repo_tree(repo_id, repo_type=kind, revision=head, recursive=True)
    remote = {entry.path: entry for entry in tree if isinstance(entry, RepoFile)}
    files: dict[str, Path | bytes]
    if kind == "dataset":
        ours = tuple(f"{name}/" for name in configs_in(folder))
        files = {
            p.relative_to(folder).as_posix(): p for name in ours for p in (folder / name).rglob("*") if p.is_file()
        }
        card = api.hf_hub_download(repo_id, CARD, repo_type=kind, revision=head) if CARD in remote else folder / CARD
        files[CARD] = merged_card(
            Path(card).read_text("utf-8") if Path(card).exists() else "", folder, repo_id
        ).encode()
    else:
        ours = _WEIGHTS
        files = {path.name: path for path in folder.iterdir() if path.is_file() and not path.name.startswith(".")}
    additions = [CommitOperationAdd(name, content) for name, content in sorted(files.items())]
    additions = [addition for addition in additions if not _is_same(addition, remote.get(addition.path_in_repo))]
    deletions = [CommitOperationDelete(name) for name in remote if name.startswith(ours) and name not in files]
    if not additions and not deletions:
        return str(head), False
    message = f"Update {', '.join(configs_in(folder)) or 'the model'} with swerm"
    done = api.create_commit(
        repo_id, [*additions, *deletions], commit_message=message, repo_type=kind, parent_commit=head
    )
    return done.oid, True


def check_no_collapse(manifest: Manifest, repo_id: str, share: float) -> None:
    """Refuses a data set that has lost most of the published one's rows or resolve rate."""
    try:
        last = load_manifest(Path(HfApi().hf_hub_download(repo_id, f"{manifest.name}/{FILE}", repo_type="dataset")))
    except (RepositoryNotFoundError, RemoteEntryNotFoundError):
        return
    rows, before = (sum(map(len, version.splits.values())) for version in (manifest, last))
    if rows < share * before or manifest.resolve_rate < share * last.resolve_rate:
        raise UserError(
            f"The push is blocked: the data set has {rows:,} rows and a resolve rate of {manifest.resolve_rate:.0%}, "
            f"where {repo_id} has {before:,} and {last.resolve_rate:.0%}. "
            "If that is meant, publish it with `swerm push`."
        )


def push(folder: Path, repo_id: str, private: bool = True) -> tuple[str, bool]:
    """The commit that holds the folder's content, and whether this call made it."""
    if not configs_in(folder) and not (folder / META_FILE).exists():
        raise UserError(
            f"{folder} is neither a built data set nor a trained model. Run `swerm build` or `swerm train`."
        )
    disable_progress_bars()
    retrying = Retrying(
        retry=retry_if_exception(_is_passing),
        wait=wait_random_exponential(FIRST_WAIT, max=120, min=FIRST_WAIT),
        stop=stop_after_attempt(8),
        reraise=True,
    )
    try:
        return retrying(_commit, HfApi(), folder, repo_id, "dataset" if configs_in(folder) else "model", private)
    except (httpx2.HTTPError, HFValidationError, RuntimeError) as error:
        raise UserError(
            f"The push to {repo_id} failed: {mask(' '.join(str(error).split()))[:300]} "
            "Check the name, and that HF_TOKEN may write to it. Pushing again is safe."
        ) from None
