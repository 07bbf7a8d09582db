"""Keeps a patch's changes to a Makefile, except those to the commands that run the tests."""

import re

from swerm.labelers.runners.files import MixedFile

_TEST_RULE = re.compile(
    r"^(?P<head>(?P<target>(?:check|tests?)(?:[-_][\w-]+)?) *:(?![:=])(?:.*\\\n)*.*\n)"
    r"(?P<recipe>(?:\t(?:.*\\\n)*.*\n?)+)",
    re.M,
)
_COMPILES = re.compile(r"\b(CC|CXX|cc|gcc|clang|javac|rustc|tsc)\b|[cg]\+\+|\s-o\b|\$[@^]")


def restore_test_recipes(file: MixedFile) -> str:
    """A recipe that also compiles stays as the patch has it, since a fix may add a source file there."""
    trusted = {rule["target"]: rule["recipe"] for rule in _TEST_RULE.finditer(file.trusted)}
    patched = {rule["target"]: rule["recipe"] for rule in _TEST_RULE.finditer(file.patched)}

    def restored(rule: re.Match[str]) -> str:
        recipe = trusted.get(rule["target"])
        if recipe is None or recipe == patched[rule["target"]] or _COMPILES.search(recipe):
            return rule[0]
        return rule["head"] + recipe.removesuffix("\n") + "\n"

    return _TEST_RULE.sub(restored, file.patched)
