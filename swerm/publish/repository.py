"""One commit of a Hub repository, and which of its files are swerm's.

Each part has the same record there as on a disk. A part that has none is recognised as one on a disk would be.
"""

import hashlib
import tempfile
from pathlib import Path

from huggingface_hub import HfApi, RepoFile

from swerm.outputs import Content, Work
from swerm.outputs.record import read_record
from swerm.publish.parts import File, Part


class Repository:
    def __init__(self, api: HfApi, repo_id: str, repo_type: str, head: str) -> None:
        self._api, self.id, self.type, self.head = api, repo_id, repo_type, head
        tree = api.list_repo_tree(repo_id, repo_type=repo_type, revision=head, recursive=True)
        self.files = {entry.path: entry for entry in tree if isinstance(entry, RepoFile)}

    def download(self, path: str) -> Path:
        return Path(self._api.hf_hub_download(self.id, path, repo_type=self.type, revision=self.head))

    def has(self, path: str, file: File) -> bool:
        """Whether it has this very file. Nothing is downloaded."""
        remote = self.files.get(path)
        if remote is None or remote.size != file.content.size:
            return False
        if remote.lfs:
            return remote.lfs.sha256 == file.content.sha256
        return remote.blob_id == hashlib.sha1(b"blob %d\0" % remote.size + file.read()).hexdigest()

    def names_in(self, part: Part) -> list[str]:
        prefix = part.path_of("")
        return [path.removeprefix(prefix) for path in self.files if path.startswith(prefix)]

    def work_at(self, part: Part) -> Work | None:
        """What swerm last pushed to the part's place, unless the user has deleted all of it."""
        record_path = part.path_of(part.kind.record_name)
        if record_path not in self.files:
            return self._recognise(part)
        record = read_record(self.download(record_path))
        work = record.finished if record else None
        return work if work and any(part.path_of(name) in self.files for name in work.files) else None

    def _recognise(self, part: Part) -> Work | None:
        """Recognition reads the marker and the card, and needs only the names of the other files."""
        names = self.names_in(part)
        if part.kind.marker not in names:
            return None
        with tempfile.TemporaryDirectory() as folder:
            for name in names:
                is_read = name in (part.kind.marker, *part.kind.editable)
                if is_read or part.kind.may_write(name):
                    outline = Path(folder, name)
                    outline.parent.mkdir(parents=True, exist_ok=True)
                    outline.write_bytes(self.download(part.path_of(name)).read_bytes() if is_read else b"")
            return part.kind.recognise(Path(folder))

    def is_unchanged(self, path: str, pushed: Content | None) -> bool:
        """Whether a file of swerm's is still as it was pushed."""
        if pushed is None or not pushed.sha256:
            return True
        remote = self.files[path]
        if remote.size != pushed.size:
            return False
        return pushed.sha256 == (remote.lfs.sha256 if remote.lfs else Content.of(self.download(path)).sha256)
