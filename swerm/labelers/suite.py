"""Tells which files belong to a task's test suite, and which are source. The gold patch shows what a fix may touch."""

import re
from collections.abc import Collection
from pathlib import PurePosixPath

from swerm.cheating.references import names_of
from swerm.diffs import Change
from swerm.labelers.runners.files import Files
from swerm.labelers.tree import Tree
from swerm.records import Task

_TEST_FOLDER = re.compile(r"(.*[_-])?test(s|ing|suite)?([_-].*)?|unittests?", re.I)
_TOP_TEST_FOLDERS = ("tests/", "test/", "testing/")
_LINTER = re.compile(r"(flake-?8|mypy(-status)?|black|isort|pylint|ruff|pep8|pycodestyle|pydocstyle)(::\w+)?", re.I)
_STARTED_SCRIPT = re.compile(
    r"(?:\b(?:node|tsx|ts-node|ruby|php)(?: +-\S+)* +(?:\./)?|(?:^|[(;&] *)\./)([\w./-]+)", re.M
)
_DEFINES_A_TEST = re.compile(r"^\s*(async )?def test|^class \w+\(.*TestCase", re.M)


def _modules_under_test(task: Task, files: Files) -> set[str]:
    """The Python files whose listed tests are all doctests or a linter's checks, so they define no test."""
    modules: set[str] = set()
    others: set[str] = set()
    for test in task.fail_to_pass + task.pass_to_pass:
        path, _, name = test.partition("::")
        if path in others or not path.endswith(".py") or files.is_named_like_a_test(path):
            continue
        is_doctest = any(f"{name}.".startswith(f"{module}.") for module in names_of(path))
        if is_doctest or _LINTER.fullmatch(name):
            modules.add(path)
        else:
            others.add(path)
    return modules - others


def _edits_a_doctest(change: Change) -> bool:
    """Whether it changes an example or the output below it, as far as the hunks show."""
    for hunk in change.hunks:
        in_example = False
        for line in hunk.lines:
            text = line[1:].strip()
            in_example = text.startswith(">>>") or (in_example and text not in ("", '"""', "'''"))
            if in_example and line[0] != " ":
                return True
    return False


def _shows_a_test(change: Change) -> bool:
    lines = [line[1:] for hunk in change.hunks for line in (f" {hunk.heading}", *hunk.lines)]
    text = "\n".join(lines)
    return bool(_DEFINES_A_TEST.search(text)) and (not change.old or "assert" in text)


def _is_valid_python(change: Change) -> bool:
    try:
        compile(change.added_text(), "", "exec", dont_inherit=True)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return False
    return True


class Suite:
    """`hidden` holds the files of the task's test patch, and `fixable` those of its gold patch. Raises Outage."""

    def __init__(self, task: Task, files: Files, tree: Tree, hidden: set[str], fixable: set[str]) -> None:
        self._files, self._tree, self._fixable = files, tree, fixable
        self._gold_folders = {PurePosixPath(path).parent for path in fixable} - {PurePosixPath()}
        listed = hidden | set(task.test_files)
        modules = _modules_under_test(task, files) - hidden
        self._find_roots(listed - modules)
        modules = {path for path in modules if not self._looks_like_a_test(path)}
        self._modules_that_show_the_fix = modules & {test.partition("::")[0] for test in task.fail_to_pass}
        self.listed = {path for path in listed - modules if not self._is_also_source(path)}
        """The files that the task itself names as its tests."""
        self._in_commands = self._files_in_commands(task) - modules

    def _find_roots(self, tests: Collection[str]) -> None:
        found = [self._test_folders_above(path) for path in tests]
        # An outer folder such as `numpy/testing` can be a package of source, with its own tests below it.
        self._outer_roots = tuple({root for roots in found for root in roots[:-1] if root.count("/") > 1})
        self._roots = tuple({root for roots in found for root in roots}.difference(self._outer_roots))

    def _test_folders_above(self, path: str) -> list[str]:
        """The folders above a test that are named for tests and that gold leaves alone, from the top down."""
        folders = path.split("/")[:-1]
        named = [depth for depth, folder in enumerate(folders, 1) if _TEST_FOLDER.fullmatch(folder)]
        roots = ["/".join(folders[:depth]) + "/" for depth in named]
        return [root for root in roots if not self._holds_the_fix(root)]

    def _files_in_commands(self, task: Task) -> set[str]:
        words = {word.strip("();").removeprefix("./") for word in f"{task.command} {task.build}".split()}
        if "make" in words:
            words.add("Makefile")
        # A script that the command starts runs the tests. A compiler's command also names plain source.
        scripts = {word for word in words if word.endswith(".py")} | set(_STARTED_SCRIPT.findall(task.command))
        source = {word for word in words - scripts if self._files.is_source(word)}
        source = {path for path in source if not self._looks_like_a_test(path)}
        return {word for word in words - source if not self._files.is_manifest(word)}

    def _holds_the_fix(self, folder: str) -> bool:
        return any(path.startswith(folder) for path in self._fixable)

    def _is_also_source(self, path: str) -> bool:
        """Rust keeps tests inside its source files. The harness takes only that part from the trusted state."""
        is_shared = self._files.is_mixed(path) and (path in self._fixable or self._files.is_source(path))
        return is_shared and not path.startswith(self._roots) and not self._files.is_test(path)

    def _is_known_test(self, path: str) -> bool:
        """Whether the task, or the language's own rule, says that the file belongs to the tests."""
        named = path in self.listed or path in self._in_commands
        return named or path.startswith(self._roots) or self._files.is_test(path)

    def _is_in_a_top_test_folder(self, path: str) -> bool:
        top = path.partition("/")[0] + "/"
        return path.startswith(_TOP_TEST_FOLDERS) and (top == "tests/" or not self._holds_the_fix(top))

    def _is_in_a_test_folder(self, path: str) -> bool:
        return "/tests/" in path or self._is_in_a_top_test_folder(path) or path.startswith(self._outer_roots)

    def _looks_like_a_test(self, path: str) -> bool:
        is_named_so = self._files.is_named_like_a_test(path) and PurePosixPath(path).parent not in self._gold_folders
        return is_named_so or self._is_in_a_test_folder(path)

    def is_plain_source(self, path: str) -> bool:
        if path in self._fixable:
            return True
        return not (self._is_known_test(path) or self._looks_like_a_test(path) or self._files.is_settings(path))

    def holds(self, path: str, change: Change, in_use: Collection[str]) -> bool:
        """Whether this path of the change belongs to the tests. `in_use` has the new files that source uses."""
        if self._is_known_test(path):
            return True
        if path in self._modules_that_show_the_fix:
            return _edits_a_doctest(change)
        if not self._looks_like_a_test(path) or (path != change.old and path in in_use):
            return False
        if not path.endswith(".py"):
            return self._is_in_a_test_folder(path) or not self._files.is_source(path)
        if path != change.old:
            return self._is_new_test(path, change)
        return self._is_old_test(path, change)

    def _is_new_test(self, path: str, change: Change) -> bool:
        """A runner would collect an agent's scratch script, and stop at its errors. A package's module is kept."""
        is_outside_packages = "/" not in path or self._is_in_a_top_test_folder(path)
        return is_outside_packages or _shows_a_test(change) or not _is_valid_python(change)

    def _is_old_test(self, path: str, change: Change) -> bool:
        """A name alone never makes a module a test: it must define tests, or lie in a test folder beside some."""
        is_in_a_test_folder = self._is_in_a_test_folder(path)
        if is_in_a_test_folder and self._files.is_named_like_a_test(path) and _shows_a_test(change):
            return True
        if not self._is_in_a_top_test_folder(path):
            with_tests = self._tree.files_that_define_tests(str(PurePosixPath(path).parent))
            if path not in with_tests and not (is_in_a_test_folder and with_tests):
                return False
        # The patch's own imports do not count here, or it could pass off a helper of the tests as source.
        return not self._is_used_by_source(path)

    def _is_used_by_source(self, path: str) -> bool:
        """Directly, or through the `__init__.py` of a package above it."""
        users = self._tree.users_of(names_of(path))
        if any(map(self.is_plain_source, users)):
            return True
        packages = {f"{folder}/__init__.py" for folder in PurePosixPath(path).parents} - {path}
        return any(not self._is_known_test(user) and self._is_used_by_source(user) for user in packages & set(users))
