"""A small project with one bug, as a task in a real image."""

from swerm.records import fingerprint
from swerm.sources import to_task
from tests.factories import diff, image

PADDING = "".join(f"LINE_{n} = {n}\n" for n in range(8))
BUGGY = f"def add(a, b):\n    return a - b\n\n\n{PADDING}\n\ndef double(x):\n    return 2 * x\n"
FIXED = BUGGY.replace("a - b", "a + b")
OLD_TESTS = "import pytest\n\nimport calc\nfrom tests.helpers import same\n\n\ndef test_double():\n    same(calc.double(2), 4)\n"
NEW_TEST = "\n\ndef test_add():\n    same(calc.add(1, 2), 3)\n"
FILES = {
    "calc/__init__.py": BUGGY,
    "tests/__init__.py": "",
    "tests/conftest.py": "# shared fixtures\n",
    "tests/helpers.py": "def same(a, b):\n    assert a == b\n",
    "tests/test_calc.py": OLD_TESTS,
    "setup.cfg": "[metadata]\nname = calc\n\n[tool:pytest]\ntestpaths = tests\n",
    "tox.ini": "[testenv]\ncommands = pytest\n",
}
FIX = {"calc/__init__.py": FIXED}
ADD, DOUBLE = "tests/test_calc.py::test_add", "tests/test_calc.py::test_double"


def row(client, files=None, gold=FIX, tests=None, then="true", command="python -m pytest -rA", config=None, **fields):
    files = FILES | (files or {})
    tests = {"tests/test_calc.py": files["tests/test_calc.py"] + NEW_TEST} if tests is None else tests
    values = {
        "repo": "owner/calc",
        "problem_statement": "add() subtracts.",
        "patch": diff(files, gold),
        "test_patch": diff(files, tests),
        "FAIL_TO_PASS": [ADD],
        "PASS_TO_PASS": [DOUBLE],
        "docker_image": image(client, files, then),
        "install_config": {"test_cmd": command, "log_parser": "parse_log_pytest", "install": None} | (config or {}),
    } | fields
    return {"instance_id": f"owner__calc-{int(fingerprint(values), 16) % 10**9}"} | values


def task(client, **options):
    return to_task(row(client, **options))


def patch(changes, *options, files=None):
    return diff(FILES | (files or {}), changes, *options)
