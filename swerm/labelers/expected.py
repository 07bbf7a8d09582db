"""Finds the files that hold what the tests expect, such as snapshots, where those lie outside the tests' folders."""

import re
from collections.abc import Collection, Sequence
from pathlib import PurePosixPath

from swerm.diffs import Change
from swerm.labelers.runners.files import Files
from swerm.labelers.suite import Suite
from swerm.labelers.tree import Tree

_NAMED_AS_EXPECTED = re.compile(
    r"(^|[/._-])(expected|golden|snapshots?|baselines?|approved|test_?data|cassettes)([/._-]|$)|\.(snap|ambr)$", re.I
)
_NEVER_READ = re.compile(r"^(docs?|changelog|news)\b|(^|/)(README|CHANGE|HISTORY|NEWS|AUTHORS|\.)[^/]*$", re.I)
# The compiled parts and the packaging of a project are source, whatever its runner's language is.
_OTHER_SOURCE = re.compile(r"\.(c|cc|cpp|h|hpp|pyx|pxd|pxi|pyi|rs|go|in)$|(^|/)requirements[^/]*$")


class ExpectedOutputs:
    """Raises Outage."""

    def __init__(self, files: Files, tree: Tree, suite: Suite, tests: Sequence[Change], fixable: set[str]) -> None:
        self._files, self._tree, self._suite = files, tree, suite
        self._new_test_text = "\n".join(change.added_text() for change in tests)
        self._source_folders = tuple({path.partition("/")[0] + "/" for path in fixable if files.is_source(path)})

    def _is_data(self, path: str) -> bool:
        return not (self._files.is_source(path) or self._files.is_mixed(path) or _OTHER_SOURCE.search(path))

    def is_named_so(self, path: str) -> bool:
        return self._is_data(path) and bool(_NAMED_AS_EXPECTED.search(path))

    def holds(self, path: str) -> bool:
        """Whether this file of the image is data that tests read, and that source has no word for."""
        if not self._is_data(path):
            return False
        file = PurePosixPath(path)
        is_named_so = self.is_named_so(path)
        # Source can load any file of its own package by a name that it computes, so only a telling name counts there.
        if not is_named_so and (path.startswith(self._source_folders) or _NEVER_READ.search(path)):
            return False
        words = {file.name, file.parent.name} - {""}
        readers = [reader for reader in self._tree.files_that_name(words) if self._files.is_source(reader)]
        if any(map(self._suite.is_plain_source, readers)):
            return False
        return is_named_so or bool(readers) or self._is_named_by_new_tests(words)

    def _is_named_by_new_tests(self, words: Collection[str]) -> bool:
        return any(re.search(rf"[\"'/]{re.escape(word)}[\"'/]", self._new_test_text) for word in words)
