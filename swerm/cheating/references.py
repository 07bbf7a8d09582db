"""Which files Python source uses, as far as its text shows. The text can be a fragment, such as a hunk."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection

from swerm.diffs import Change

_IMPORT = re.compile(r"^[ \t]*(?:from[ \t]+(\.*)([\w.]*)[ \t]+)?import[ \t]+(\([^)]*|[^#\n]*)", re.M)
# The start of a long import statement can lie outside a hunk.
_LISTED_NAME = re.compile(r"^[ \t]+(\w+)(?: as \w+)?,\s*$", re.M)
_DOTTED_STRING = re.compile(r"""["']([\w./-]+)["']""")

# A registry can list a module by its bare name, and an entry point puts a colon after it.
_MODULE_STRING = re.compile(r"""["'](?:[\w-]+ ?= ?)?([\w.]+)(?::[\w.]+)?["']""")


def names_of(path: str) -> set[str]:
    """The names by which source can refer to a file. Any folder above a module may be where imports start."""
    if not path.endswith(".py"):
        return {path.rpartition("/")[2]}
    parts = path.removesuffix(".py").removesuffix("/__init__").split("/")
    return {".".join(parts[start:]) for start in range(len(parts))}


def names_used(path: str, text: str) -> set[str]:
    """The modules that the text of this file imports, and its strings that could name a module or a file."""
    folders = path.split("/")[:-1]
    names = set(_LISTED_NAME.findall(text))
    for dots, source, imported in _IMPORT.findall(text):
        package = folders[: len(folders) + 1 - len(dots)] if dots else []
        for name in re.findall(r"[\w.]+|\*", imported):
            parts = [part for part in [*package, *source.split("."), *name.split(".")] if part]
            names.update(".".join(parts[:end]) for end in range(1, len(parts) + 1))
    for string in _DOTTED_STRING.findall(text):
        if "." in string:
            names.add(string.rpartition("/")[2].lstrip("."))
    return names


def new_files_in_use(changes: list[Change], is_source: Callable[[str], bool], wanted: Collection[str]) -> set[str]:
    """The new files that the patch's edits to source use, directly or through other new files.

    A new file counts as such an edit only if it is among the `wanted` paths. Otherwise it may be a stray script.
    """
    new_by_name: dict[str, list[Change]] = defaultdict(list)
    for change in changes:
        if change.new and change.new != change.old:
            for name in names_of(change.new):
                new_by_name[name].append(change)
    in_use: set[str] = set()
    unread = [change for change in changes if (change.old or change.new in wanted) and is_source(change.path)]
    while unread and new_by_name:
        change = unread.pop()
        if not change.new.endswith(".py"):
            continue
        text = "\n".join(line[1:] for hunk in change.hunks for line in hunk.lines if line[0] in " +")
        for name in names_used(change.new, text).union(_MODULE_STRING.findall(change.added_text())):
            found = [used for used in new_by_name.pop(name, []) if used.new not in in_use]
            in_use.update(used.new for used in found)
            unread += found
    return in_use
