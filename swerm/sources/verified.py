"""SWE-bench Verified, and any row that carries swebench 5's `eval_script`."""

import re

from swerm.records import Task
from swerm.sources.rows import Refused, files_to_run, make_task, parser_name, with_arguments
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

_HEREDOC = re.compile(r"^git apply[^\n]*<<\s*'?(\w+)'?\n.*?^\1$", re.M | re.S)
_TESTS = re.compile(r"(.*)^[^\n]*>>>>> Start Test Output[^\n]*\n(.*?)\n[^\n]*>>>>> End Test Output", re.M | re.S)
# We activate the environment and restore the tests ourselves, and the other git calls only write to the log.
_OURS = re.compile(r"#|set -|source \S*activate|conda activate|cd /testbed$|git |rm -f |$")
_INSTALLS = re.compile(r"\b(pip3? install|setup\.py|make|pdm|poetry install)\b")


def recognises(row: Row) -> bool:
    return bool(row.get("eval_script")) or str(row.get("repo")).lower() in REPOS


def to_task(row: Row) -> Task:
    official = f"swebench/sweb.eval.x86_64.{row['instance_id'].strip().lower().replace('__', '_1776_')}:latest"
    image = row.get("image") or row.get("docker_image") or official
    if row.get("eval_script"):
        return _from_script(row, image)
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


def _from_script(row: Row, image: str) -> Task:
    if (parts := _TESTS.match(_HEREDOC.sub("", row["eval_script"].replace("\r\n", "\n")))) is None:
        raise Refused("eval_script has no `>>>>> Start Test Output` and `>>>>> End Test Output` around its tests")
    lines = [line for line in map(str.strip, parts[1].split("\n")) if not _OURS.match(line)]
    return make_task(
        row,
        image=image,
        command=parts[2],
        parser=parser_name(row["log_parser"]),
        install="\n".join(line for line in lines if _INSTALLS.search(line)),
        setup="\n".join(line for line in lines if not _INSTALLS.search(line)),
    )
