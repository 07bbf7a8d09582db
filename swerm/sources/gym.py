"""SWE-Gym. Its rows have no image, command or parser, so a table by repository gives them."""

import re

from swerm.records import Task
from swerm.sources.rows import files_to_run, make_task, official_image, with_arguments
from swerm.support.files import Row

_PIP = "python -m pip install"
_EDITABLE = f"{_PIP} -e ."
_CONAN = "\n".join(f"{_PIP} -r conans/requirements{kind}.txt" for kind in ("", "_server", "_dev"))
# One of MONAI's requirements is a git address, which pip would fetch again every time.
_MONAI = f"sed -i '/^git+/d' requirements-dev.txt\n{_PIP} -r requirements-dev.txt\npython setup.py develop"

# The test command and the install step. An install step builds the project and adds what it declares, since a fix can
# add a dependency. It leaves out the tools that the fork installs by name, which the images already hold.
REPOS = {
    "bokeh/bokeh": ("pytest -rA -n0", _EDITABLE),
    "conan-io/conan": ("pytest -n0 -rA", _CONAN),
    "dask/dask": ("pytest -n0 -rA --color=no", f"{_PIP} --no-deps -e ."),
    "facebookresearch/hydra": ("pytest -rA --tb=long", _EDITABLE),
    "getmoto/moto": ("pytest -n0 -rA", "make init"),
    "iterative/dvc": ("pytest -rA", f"{_PIP} -e '.[tests,dev,all_remotes,all,testing]'"),
    "modin-project/modin": ("pytest -n0 -rA", _EDITABLE),
    "pandas-dev/pandas": (
        "pytest -rA --tb=long",
        "python -m pip install -ve . --no-build-isolation -Ceditable-verbose=true && pip uninstall -y pytest-qt",
    ),
    "project-monai/monai": ("pytest -rA", _MONAI),
    "pydantic/pydantic": ("pytest -rA --tb=short -vv -o console_output_style=classic --no-header", "make install"),
    "python/mypy": ("pytest -n0 -rA", f"{_PIP} -r test-requirements.txt\n{_EDITABLE}"),
}
# Up to these versions, the project's own requirements allow releases that break its tests.
_PINS = {
    "iterative/dvc": ((3, 3), "'numpy<=1.20' 'pytest<8'"),
    "modin-project/modin": ((0, 19), "numpy==1.23.1 protobuf==3.20.1"),
}
_SETUP = {
    "conan-io/conan": "export PYTHONPATH=${PYTHONPATH:-}:$(pwd)",
    "pydantic/pydantic": 'export PATH="$HOME/.local/bin:$PATH"',
}


def recognises(row: Row) -> bool:
    return str(row.get("repo")).lower() in REPOS


def _version(row: Row) -> tuple[int, ...]:
    return tuple(map(int, str(row["version"]).split(".")))


def to_task(row: Row) -> Task:
    repo = row["repo"].lower()
    command, install = REPOS[repo]
    arguments = files_to_run(row)
    if repo == "python/mypy":
        arguments = ["-k", " or ".join(re.findall(r"\[case ([^\]]+)\]", row["test_patch"]))]
        if _version(row) >= (1, 7):
            command = "pytest -rA"
    if repo in _PINS:
        last_version, pins = _PINS[repo]
        if _version(row) <= last_version:
            install += f" && {_PIP} {pins}"
    return make_task(
        row,
        image=row.get("docker_image") or official_image("xingyaoww", row, "_s_"),
        command=with_arguments(command, arguments),
        parser="pytest_v2" if repo == "pydantic/pydantic" else "pytest",
        install=install,
        setup=_SETUP.get(repo, ""),
    )
