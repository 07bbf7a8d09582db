"""Test runners. Each knows which files are tests or settings, how to read outcomes, and how to run only some tests."""

from swerm.labelers.runners import cargo, go, googletest, jest, junit, maven, pytest, row_parser, sympy, tap, unittest
from swerm.labelers.runners.base import Runner
from swerm.labelers.runners.languages import ANY, C_AND_CPP, JAVA, JAVASCRIPT, PHP, RUBY
from swerm.labelers.runners.swebench import SwebenchParser

# Each runner, with the names that a row's `log_parser` can give it, less `parse_log_`.
_TABLE: list[tuple[Runner, str]] = [
    (pytest.Pytest(), "pytest pytest_verbose seaborn flask xarray astroid marshmallow pvlib pyvista sqlfluff"),
    (pytest.Pytest(pytest.cut_path_parameter), "pytest_options requests pylint pydicom"),
    (pytest.Pytest(pytest.cut_without_colour), "pytest_v2 astropy scikit sphinx"),
    (pytest.Pytest(pytest.cut_with_numbered_buttons), "matplotlib"),
    (unittest.Unittest(), "unittest django"),
    (sympy.Sympy(), "sympy"),
    (go.GoTest(), "gotest"),
    (cargo.Cargo(), "cargo"),
    (jest.Jest(), "jest"),
    (googletest.GoogleTest(), "googletest"),
    (maven.Maven(), "maven parse_java_mvn"),
    (junit.JUnitXml(), "junit junit_xml"),
    (tap.Tap(), "tap"),
    (row_parser.RowParser(), "row_parser"),
]
# The formats that are left to swebench, by the language of their projects.
_SWEBENCH = [
    (JAVASCRIPT, "vitest karma jest_json"),
    (JAVA, "ant gradle_custom"),
    (C_AND_CPP, "redis doctest micropython_test"),
    (RUBY, "rspec_transformed_json ruby_unit minitest cucumber"),
    (PHP, "phpunit"),
    (ANY, "jq"),  # This is the format of Automake's `make check`.
]

RUNNERS = {name: runner for runner, names in _TABLE for name in names.split()}
RUNNERS |= {name: SwebenchParser(name, files) for files, names in _SWEBENCH for name in names.split()}


def refusal(parser: str) -> str:
    """Why no task that names this parser can be graded here, or "" if it can."""
    if parser not in RUNNERS:
        return f"there is no runner for the parser `{parser}`"
    return RUNNERS[parser].lacks()
