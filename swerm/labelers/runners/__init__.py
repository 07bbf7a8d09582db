"""Test runners. Each knows which files are tests or settings, how to read outcomes, and how to run only some tests."""

from swerm.labelers.runners import pytest, sympy, unittest
from swerm.labelers.runners.base import Runner

# Each runner, with the names that a row's `log_parser` can give it, less `parse_log_`.
_TABLE: list[tuple[Runner, str]] = [
    (pytest.Pytest(), "pytest pytest_verbose seaborn flask xarray astroid marshmallow pvlib pyvista sqlfluff"),
    (pytest.Pytest(pytest.cut_path_parameter), "pytest_options requests pylint pydicom"),
    (pytest.Pytest(pytest.cut_without_colour), "pytest_v2 astropy scikit sphinx"),
    (pytest.Pytest(pytest.cut_with_numbered_buttons), "matplotlib"),
    (unittest.Unittest(), "unittest django"),
    (sympy.Sympy(), "sympy"),
]
RUNNERS = {name: runner for runner, names in _TABLE for name in names.split()}
