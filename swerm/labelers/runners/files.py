"""How to tell a language's tests and settings from its source."""

import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, fields
from fnmatch import fnmatchcase
from pathlib import PurePosixPath
from typing import Any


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
    settings_paths: tuple[str, ...] = ()
    """Patterns of such files whose name alone does not tell, such as `.cargo/config.toml`."""
    manifests: tuple[str, ...] = ()
    """Globs of the files that say how to build the project and what it depends on. A fix may have to change them."""
    mixed: Mapping[str, Merge] = field(default_factory=dict)
    """Globs of the files that serve both the project and its tests, each with the way to part the two."""
    built: tuple[str, ...] = ()
    """Patterns of what a build or a package manager writes. A patch that held it could stand in for the build."""
    suspect_code: Mapping[str, str] = field(default_factory=dict)
    """By flag, the pattern of the source code that earns it."""

    def is_source(self, path: str) -> bool:
        return _is_named(path, self.source)

    def is_test(self, path: str) -> bool:
        return _matches(path, self.tests)

    def is_named_like_a_test(self, path: str) -> bool:
        return _is_named(path, self.likely_tests)

    def is_settings(self, path: str) -> bool:
        return _is_named(path, self.settings) or _matches(path, self.settings_paths)

    def is_manifest(self, path: str) -> bool:
        return _is_named(path, self.manifests)

    def is_built(self, path: str) -> bool:
        return _matches(path, self.built)

    def is_mixed(self, path: str) -> bool:
        """Whether a patch may change the file even where the tests need it too."""
        return _is_named(path, self.mixed) or self.is_manifest(path)

    def merge(self, file: MixedFile) -> str:
        for glob, merge in self.mixed.items():
            if _is_named(file.path, [glob]):
                return merge(file)
        return file.patched

    def __or__(self, other: "Files") -> "Files":
        """The rules of two languages together."""
        joined: dict[str, Any] = {}
        for rule in fields(self):
            own, others = getattr(self, rule.name), getattr(other, rule.name)
            joined[rule.name] = own + others if isinstance(own, tuple) else {**own, **others}
        return Files(**joined)


def _matches(path: str, patterns: Collection[str]) -> bool:
    return any(re.search(pattern, path) for pattern in patterns)


def _is_named(path: str, globs: Collection[str]) -> bool:
    name = PurePosixPath(path).name
    return any(fnmatchcase(name, glob) for glob in globs)
