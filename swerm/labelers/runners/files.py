"""How to tell a language's tests and settings from its source."""

import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import PurePosixPath


@dataclass(frozen=True)
class MixedFile:
    """A file that holds both what a patch may change and what belongs to the tests."""

    path: str
    patched: str
    trusted: str
    listed_tests: Collection[str] = ()


Merge = Callable[[MixedFile], str]
"""Gives the patched text, with the part that belongs to the tests taken from the trusted text."""


@dataclass(frozen=True)
class Files:
    """A glob is matched against a file's name, and a pattern is searched for in its path."""

    source: tuple[str, ...] = ()
    """Globs of the files that hold code."""
    tests: tuple[str, ...] = ()
    """Patterns of the files that the language keeps for tests, such as `main_test.go`. They are never source."""
    likely_tests: tuple[str, ...] = ()
    """Globs of the files that are named like tests, but that source may use."""
    settings: tuple[str, ...] = ()
    """Globs of the files that only configure the runner."""
    mixed: Mapping[str, Merge] = field(default_factory=dict)
    """Globs of the files that serve both the project and its tests, each with the way to part the two."""
    built: tuple[str, ...] = ()
    """Patterns of what a build or a package manager writes. A patch that held it could stand in for the build."""
    suspect_code: Mapping[str, str] = field(default_factory=dict)
    """By flag, the pattern of the source code that earns it."""

    def is_source(self, path: str) -> bool:
        return _is_named(path, self.source)

    def is_test(self, path: str) -> bool:
        return any(re.search(pattern, path) for pattern in self.tests)

    def is_named_like_a_test(self, path: str) -> bool:
        return _is_named(path, self.likely_tests)

    def is_settings(self, path: str) -> bool:
        return _is_named(path, self.settings)

    def is_built(self, path: str) -> bool:
        return any(re.search(pattern, path) for pattern in self.built)

    def is_mixed(self, path: str) -> bool:
        return _is_named(path, self.mixed)

    def merge(self, file: MixedFile) -> str:
        merge = next(merge for glob, merge in self.mixed.items() if _is_named(file.path, [glob]))
        return merge(file)


def _is_named(path: str, globs: Collection[str]) -> bool:
    name = PurePosixPath(path).name
    return any(fnmatchcase(name, glob) for glob in globs)
