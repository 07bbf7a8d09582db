"""SWE-bench Verified, in the form that has no `eval_script`. A table by repository gives the commands."""

from swerm.records import Task
from swerm.sources.rows import files_to_run, make_task, official_image, with_arguments
from swerm.support.files import Row

_PIP = "python -m pip install "
_DJANGO = "./tests/runtests.py --verbosity 2 --settings=test_sqlite --parallel 1"
_SYMPY = "PYTHONWARNINGS='ignore::UserWarning,ignore::SyntaxWarning' bin/test -C --verbose"
_LOCALE = "export LANG=en_US.UTF-8 LANGUAGE=en_US:en LC_ALL=en_US.UTF-8"

# The test command, the arguments of pip install, and the parser.
REPOS = {
    "astropy/astropy": ("pytest -rA", "-e .[test] --verbose", "pytest_v2"),
    "django/django": (_DJANGO, "-e .", "django"),
    "matplotlib/matplotlib": ("pytest -rA", "-e .", "matplotlib"),
    "mwaskom/seaborn": ("pytest --no-header -rA", "-e .[dev]", "seaborn"),
    "pallets/flask": ("pytest -rA", "-e .", "pytest"),
    "psf/requests": ("pytest -rA", ".", "pytest_options"),
    "pydata/xarray": ("pytest -rA", "-e .", "pytest"),
    "pylint-dev/pylint": ("pytest -rA", "-e .", "pytest_options"),
    "pytest-dev/pytest": ("pytest -rA", "-e .", "pytest"),
    "scikit-learn/scikit-learn": ("pytest -rA", "-v --no-use-pep517 --no-build-isolation -e .", "pytest_v2"),
    "sphinx-doc/sphinx": ("tox --current-env -epy39 -v --", "-e .[test]", "pytest_v2"),
    "sympy/sympy": (_SYMPY, "-e .", "sympy"),
}


def recognises(row: Row) -> bool:
    return str(row.get("repo")).lower() in REPOS


def to_task(row: Row) -> Task:
    image = row.get("image") or row.get("docker_image") or official_image("swebench", row)
    repo, version = row["repo"].lower(), str(row["version"])
    command, pip_arguments, parser = REPOS[repo]
    install, setup, arguments = _PIP + pip_arguments, "", files_to_run(row)
    if repo == "django/django":
        arguments = [path.removesuffix(".py").removeprefix("tests/").replace("/", ".") for path in arguments]
        if version.startswith(("1.", "2.")):
            install, setup = "python setup.py install", f"{_LOCALE} PYTHONIOENCODING=utf8"
        elif version.startswith("3."):
            setup = f"sed -i '/en_US.UTF-8/s/^# //g' /etc/locale.gen && locale-gen\n{_LOCALE}"
    elif (repo, version) == ("astropy/astropy", "1.3"):
        command += " -vv -o console_output_style=classic --tb=no"
    command = with_arguments(command, arguments)
    return make_task(row, image=image, command=command, parser=parser, install=install, setup=setup)
