"""Takes out the tests that Rust keeps in its source files, where no file's name gives them away."""

import re

_TEST_MODULE = re.compile(r"\bmod \w*tests?\b")
_TEST_ITEM = re.compile(
    r"^(?P<indent>[ \t]*+)#\[(?:(?:\w+::)?test\b|cfg\(test\)\]\s*+(?:pub )?mod \w+ \{)(?s:.*?)(?:^(?P=indent)\}|\Z)",
    re.MULTILINE,
)
"""A test or a module of tests, up to the brace that closes it at the same depth, or to the end of the hunk."""


def without_inline_tests(lines: list[str], path: str, heading: str) -> list[str]:
    """As many lines as were given, with those of tests blank. `heading` is that of the lines' hunk."""
    if not lines or not path.endswith(".rs"):
        return lines
    text = "\n".join(lines)
    if _TEST_MODULE.search(heading) and not heading.endswith(";"):
        text = f"#[test] {text}"  # The hunk begins inside the module.
    return _TEST_ITEM.sub(lambda test: "\n" * test[0].count("\n"), text).split("\n")
