"""`swerm example`: a recipe with all its inputs, which runs offline with no Docker and no key."""

import difflib
import json
import random
import shlex
from pathlib import Path
from typing import Any

import git

from swerm.errors import require_extra
from swerm.example.bugs import BUGS, Bug
from swerm.outputs import Output, kinds
from swerm.support.files import write_json, write_jsonl, write_whole

RECIPE = Path(__file__).with_name("recipe.toml")
NEXT_STEP = (
    "The example's model is a toy: its figures say nothing about real work. Next, write a recipe with real tasks and a "
    "real policy. Start from recipes/paper.toml, and see docs/recipe.md."
)
SKILL = {"careful": 3, "hasty": 2}
"""How many of a policy's four attempts at a task are right."""


def _diff(path: str, before: str, after: str) -> str:
    return "".join(difflib.unified_diff(before.splitlines(True), after.splitlines(True), f"a/{path}", f"b/{path}"))


def write_task(bug: Bug, folder: Path) -> dict[str, Any]:
    """Writes the bug's repository, and returns its row in SWE-rebench's form."""
    module, tests = f"{bug.name}.py", f"tests/test_{bug.name}.py"
    old_tests = f"import unittest\n\nfrom {bug.name} import {bug.name}\n\n\nclass Test(unittest.TestCase):"
    old_tests += bug.test("usual", bug.passes)
    root = folder / "repos" / bug.name
    files = {module: bug.source(bug.broken), tests: old_tests, "tests/__init__.py": ""}
    for name, text in files.items():
        write_whole(root / name, text)
    with git.Repo.init(root) as repo:
        author = git.Actor("swerm", "swerm@localhost")
        repo.index.add(list(files))
        repo.index.commit("Start", author=author, committer=author, skip_hooks=True)
    case = f"tests.test_{bug.name}.Test"
    return {
        "instance_id": f"example__{bug.name}-1",
        "repo": f"example/{bug.name}",
        "problem_statement": f"{bug.issue} {bug.name}({bug.fails[0]}) should be {bug.fails[1]!r}.",
        "patch": _diff(module, bug.source(bug.broken), bug.source(bug.fix)),
        "test_patch": _diff(tests, old_tests, old_tests + bug.test("issue", bug.fails)),
        "FAIL_TO_PASS": [f"test_issue ({case}.test_issue)"],
        "PASS_TO_PASS": [f"test_usual ({case}.test_usual)"],
        "docker_image": f"./repos/{bug.name}",
        "install_config": {"test_cmd": "python -m unittest -v", "log_parser": "parse_log_unittest"},
    }


def _attempts(bug: Bug, policy: str) -> list[list[str]]:
    """A script's replies in each of four attempts. One that runs out of replies submits."""

    def reply(thought: str, command: str) -> str:
        return f"{thought}\n\n```mswea_bash_command\n{command}\n```"

    def attempt(expression: str) -> list[str]:
        checks = " and ".join(f"{bug.name}({case[0]}) == {case[1]!r}" for case in (bug.fails, bug.passes))
        check = f"from {bug.name} import *; print('all right' if {checks} else 'still wrong')"
        return [
            reply(chance.choice(["I will read the code.", "First, the source.", "Let me look."]), f"cat {bug.name}.py"),
            reply(
                chance.choice(["I see the cause.", "This should mend it.", "One line needs to change."]),
                f"printf %s {shlex.quote(bug.source(expression))} > {bug.name}.py",
            ),
            reply(chance.choice(["Now a check.", "Does it work?"]), f"python -B -c {shlex.quote(check)}"),
        ]

    chance = random.Random(f"{policy} {bug.name}")
    attempts = [attempt(bug.fix) for _ in range(SKILL[policy])] + [attempt(bug.near_miss)]
    attempts.append([reply("I cannot find the cause.", "ls")] * 9)  # This one runs into the step limit.
    return chance.sample(attempts[:4], 4)


def write_inputs(folder: Path) -> None:
    rows = [write_task(bug, folder) for bug in BUGS]
    write_jsonl(folder / "tasks.jsonl", rows)
    for policy in SKILL:
        script = {row["instance_id"]: _attempts(bug, policy) for row, bug in zip(rows, BUGS, strict=True)}
        write_json(folder / "policies" / f"{policy}.json", script)


def write_example(folder: Path) -> str:
    """Returns what to tell the user."""
    require_extra("train", "The example's model")
    recipe = folder / "recipe.toml"
    with Output(folder, kinds.EXAMPLE, kinds.EXAMPLE.name) as output:
        if not output.finished:
            from swerm.model.toy import write_toy_model

            new = output.staging
            write_inputs(new)
            write_toy_model(new / "toy-model", [path.read_text() for path in sorted(new.glob("policies/*.json"))])
            write_whole(new / recipe.name, f"note = {json.dumps(NEXT_STEP)}\n\n{RECIPE.read_text()}")
            output.commit()
    return (
        f"The example is in {folder}: {len(BUGS)} small tasks, {len(SKILL)} scripted policies and a tiny Qwen3-MoE.\n"
        f"Run it with: swerm run {recipe}\n{NEXT_STEP}"
    )
