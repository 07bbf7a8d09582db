"""SWE-Gym. Its rows have no image, command or parser, so a table by repository gives them."""

import re

from swerm.files import Row
from swerm.records import Task
from swerm.sources.rows import files_to_run, make_task, with_arguments

_EDITABLE = "python -m pip install -e ."

# The test command and the install step. The images hold every requirement, so an install step here only builds the
# project again, where the fork also reinstalls its requirements.
REPOS = {
    "bokeh/bokeh": ("pytest -rA -n0", _EDITABLE),
    "conan-io/conan": ("pytest -n0 -rA", ""),
    "dask/dask": ("pytest -n0 -rA --color=no", "python -m pip install --no-deps -e ."),
    "facebookresearch/hydra": ("pytest -rA --tb=long", _EDITABLE),
    "getmoto/moto": ("pytest -n0 -rA", "make init"),
    "iterative/dvc": ("pytest -rA", "python -m pip install --no-deps -e ."),
    "modin-project/modin": ("pytest -n0 -rA", "python -m pip install --no-deps -e ."),
    "pandas-dev/pandas": (
        "pytest -rA --tb=long",
        "python -m pip install -ve . --no-build-isolation -Ceditable-verbose=true && pip uninstall -y pytest-qt",
    ),
    "project-monai/monai": ("pytest -rA", "python setup.py develop"),
    "pydantic/pydantic": ("pytest -rA --tb=short -vv -o console_output_style=classic --no-header", "make install"),
    "python/mypy": ("pytest -n0 -rA", _EDITABLE),
}
_SETUP = {
    "conan-io/conan": "export PYTHONPATH=${PYTHONPATH:-}:$(pwd)",
    "pydantic/pydantic": 'export PATH="$HOME/.local/bin:$PATH"',
}


def recognises(row: Row) -> bool:
    return str(row.get("repo")).lower() in REPOS


def to_task(row: Row) -> Task:
    repo = row["repo"].lower()
    command, install = REPOS[repo]
    arguments = files_to_run(row)
    if repo == "python/mypy":
        arguments = ["-k", " or ".join(re.findall(r"\[case ([^\]]+)\]", row["test_patch"]))]
        if tuple(map(int, str(row["version"]).split("."))) >= (1, 7):
            command = "pytest -rA"
    official = f"xingyaoww/sweb.eval.x86_64.{row['instance_id'].strip().lower().replace('__', '_s_')}:latest"
    return make_task(
        row,
        image=row.get("docker_image") or official,
        command=with_arguments(command, arguments),
        parser="pytest_v2" if repo == "pydantic/pydantic" else "pytest",
        install=install,
        setup=_SETUP.get(repo, ""),
    )
