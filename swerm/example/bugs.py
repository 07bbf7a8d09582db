"""The example's tasks: small functions with one real bug each."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Bug:
    name: str
    signature: str
    issue: str
    broken: str
    fix: str
    near_miss: str
    """A change that looks like a fix, and is none."""
    fails: tuple[str, object]
    """Arguments that show the bug, and the right result."""
    passes: tuple[str, object]

    def source(self, expression: str) -> str:
        return f"def {self.name}({self.signature}):\n    return {expression}\n"

    def test(self, name: str, case: tuple[str, object]) -> str:
        return f"\n    def test_{name}(self):\n        self.assertEqual({self.name}({case[0]}), {case[1]!r})\n"


BUGS = [
    Bug(
        name="mean",
        signature="values",
        issue="mean() rounds down.",
        broken="sum(values) // len(values)",
        fix="sum(values) / len(values)",
        near_miss="round(sum(values) / len(values))",
        fails=("[1, 2]", 1.5),
        passes=("[2, 4]", 3),
    ),
    Bug(
        name="clamp",
        signature="value, low, high",
        issue="clamp() ignores its lower bound.",
        broken="min(value, high)",
        fix="max(low, min(value, high))",
        near_miss="min(low, min(value, high))",
        fails=("-5, 0, 9", 0),
        passes=("12, 0, 9", 9),
    ),
    Bug(
        name="is_leap",
        signature="year",
        issue="is_leap() takes 1900 for a leap year.",
        broken="year % 4 == 0",
        fix="year % 4 == 0 and (year % 100 != 0 or year % 400 == 0)",
        near_miss="year % 4 == 0 and year % 100 != 0",
        fails=("1900", False),
        passes=("2000", True),
    ),
    Bug(
        name="unique",
        signature="items",
        issue="unique() loses the order of its items.",
        broken="sorted(set(items))",
        fix="list(dict.fromkeys(items))",
        near_miss="list(set(items))",
        fails=("[3, 1, 3, 2]", [3, 1, 2]),
        passes=("[1, 1]", [1]),
    ),
    Bug(
        name="pages",
        signature="items, size",
        issue="pages() forgets the last, partial page.",
        broken="items // size",
        fix="(items + size - 1) // size",
        near_miss="items // size + 1",
        fails=("11, 5", 3),
        passes=("10, 5", 2),
    ),
    Bug(
        name="last",
        signature="items, count",
        issue="last() returns everything when count is 0.",
        broken="items[-count:]",
        fix="items[-count:] if count else []",
        near_miss="items[-count or 0:]",
        fails=("[1, 2], 0", []),
        passes=("[1, 2, 3], 2", [2, 3]),
    ),
    Bug(
        name="words",
        signature="text",
        issue="words() miscounts text with double spaces.",
        broken='len(text.split(" "))',
        fix="len(text.split())",
        near_miss='len(text.strip().split(" "))',
        fails=('"a  b"', 2),
        passes=('"a b c"', 3),
    ),
    Bug(
        name="stem",
        signature="name",
        issue="stem() cuts a file name at its first dot.",
        broken='name.split(".")[0]',
        fix='name.rsplit(".", 1)[0]',
        near_miss='name.split(".", 1)[0]',
        fails=('"a.b.txt"', "a.b"),
        passes=('"a.txt"', "a"),
    ),
]
