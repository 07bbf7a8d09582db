"""Renderer 2 takes a scaffold's instructions out of the task, and never a word of the issue."""

from importlib.util import find_spec
from pathlib import Path

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from swerm import RewardModel
from swerm.prompt import Renderer
from swerm.prompt.issue import issue_text
from swerm.prompt.tokens import Tokenizer
from swerm.records import Message, Trajectory
from swerm.store.manifest import load_manifest
from swerm.verifiers import probes
from tests.factories import fill, hashes, pool, trajectory

ISSUE = "Totals are not rounded\r\n\n    total(1.005)\n\nshould give 1.01"
UPLOADED = (
    "<uploaded_files>\n/testbed\n</uploaded_files>\nI've uploaded a python code repository in the directory /testbed."
)
STEPS = "Can you help me implement the changes in the <pr_description>?\n1. Look.\nIt's long, so it's fine if it's very long."
TERMINUS = "You are an AI assistant tasked with solving command-line tasks in Linux.\n\nAnswer in JSON.\n\n"
SOLVE_IT = "Now, you're going to solve this issue on your own. Use bash."
TEMPLATES = {
    "swerm": "Solve this issue in the repository in the current directory.\n\n<issue>\n@\n</issue>",
    "swe-agent 1": f"{UPLOADED} Consider the following PR description:\n\n<pr_description>\n@\n</pr_description>\n\n{STEPS}",
    "swe-agent 0": f"We're currently solving the following issue within our repository. Here's the issue text:\nISSUE:\n@\n\nINSTRUCTIONS:\n{SOLVE_IT}\n(Current directory: /r)\nbash-$",
    "openhands": f"{UPLOADED} Consider the following issue description:\n\n<issue_description>\n@\n</issue_description>\n\n{STEPS}",
    "openhands sdk": f"I have access to a Go code repository in the directory /w . Consider the following issue description:\n\n<issue_description>\n@\n</issue_description>\n\n{STEPS}",
    "openhands early": "Please fix the following issue for the repository in /w.\n\n# Problem Statement\n@\n\nIMPORTANT: You should ONLY interact with the environment. Exit.",
    "openhands as swe-agent": f"We are currently solving the following issue within our repository. Here is the issue text:\n--- BEGIN ISSUE ---\n@\n--- END ISSUE ---\n\n{SOLVE_IT}",
    "r2e-gym": f"Consider the following github issue:\n<github_issue>\n@\n</github_issue>\n\n{STEPS}",
    "terminus 2": TERMINUS + "Task Description:\n@\n\nCurrent terminal state:\nroot@box:/app#",
    "terminus 1": TERMINUS + "Instruction:\n@\n\nYour response must be a JSON object that matches this.",
    "cursor": "<user_query>\n@\n</user_query>",
}
WORKED_EXAMPLE = (
    "Here's a running example of how to perform a task with the provided tools.\nUSER: Count.\n"
    "------ NEW TASK DESCRIPTION ------\n@\n------ END OF NEW TASK DESCRIPTION ------\n\n"
    "PLEASE follow the format strictly! PLEASE EMIT ONE AND ONLY ONE FUNCTION CALL PER MESSAGE.\n"
)


def wrapped(template, issue):
    return template.replace("@\n", f"{issue}\n", 1)


@pytest.mark.parametrize("template", TEMPLATES.values(), ids=TEMPLATES)
def test_each_template_leaves_only_the_issue(template):
    request = wrapped(template, ISSUE)
    assert issue_text(request) == ISSUE
    assert issue_text(wrapped(WORKED_EXAMPLE, request)) == ISSUE
    assert issue_text(f"<system-reminder>\nBe brief.\n</system-reminder>\n\n{request}") == ISSUE


def test_the_templates_that_mini_swe_agent_ships_leave_only_the_issue():
    configs = Path(find_spec("minisweagent").origin).with_name("config")
    templates = [
        yaml.safe_load(path.read_text()).get("agent", {}).get("instance_template", "")
        for path in configs.rglob("*.yaml")
    ]
    templates = [template for template in templates if "{{task}}" in template]
    assert len(templates) >= 4
    for template in templates:
        for task in (ISSUE, wrapped(TEMPLATES["swerm"], ISSUE)):
            assert issue_text(template.replace("{{task}}", task)) == ISSUE


QUOTES = [piece for template in [*TEMPLATES.values(), WORKED_EXAMPLE] for piece in [template, *template.split("@\n")]]


@given(st.sampled_from(list(TEMPLATES.values())), st.lists(st.sampled_from([*QUOTES, ISSUE]), max_size=5))
def test_an_issue_that_quotes_templates_stays_whole(template, quotes):
    issue = "\n".join(["The prompt is wrong:", *quotes, "Please mend it."])
    assert issue_text(wrapped(template, issue)) == issue
    assert issue_text(issue) == issue


def test_hints_and_later_messages_stay_and_the_scaffolds_notes_go():
    request = wrapped(TEMPLATES["openhands"], ISSUE).replace("Can you", "<hints>See money.py</hints>\nCan you")
    note = "<EXTRA_INFO>\nThe following information has been included based on a keyword.\n</EXTRA_INFO>"
    found = issue_text(f"{request}\n\n{note}\n\nAlso rename it.")
    assert found.split() == f"{ISSUE} <hints>See money.py</hints> Also rename it.".split()


@pytest.mark.parametrize(
    "own_words",
    [
        "<instructions>\nWrite the result to /app/out.txt\n</instructions>",
        "Can you help me implement rounding to even too? It must keep the sign.",
        "It prints Tool call error: <error> and dies. Mend that too.",
    ],
)
def test_a_users_words_after_the_issue_stay_though_they_begin_like_a_scaffolds(own_words):
    assert issue_text(f"<issue>\n{ISSUE}\n</issue>\n{own_words}") == f"{ISSUE}\n\n{own_words}"


@pytest.mark.parametrize(
    "request_",
    ["", "Please solve this issue: it is slow", "Fix <issue>x</issue> in Rust.", wrapped(TEMPLATES["swerm"], "")],
)
def test_a_request_with_no_whole_template_or_no_issue_is_kept(request_):
    assert issue_text(request_) == request_


def test_long_repeats_of_a_templates_pieces_are_read_to_the_end():
    for piece in [
        " ",
        "\n",
        "-",
        "\n-",
        "<system-reminder>",
        "</issue>",
        "<instructions>",
        "I've uploaded a repository",
    ]:
        issue = f"Title {piece * 50_000} end"
        for template in [*TEMPLATES.values(), WORKED_EXAMPLE]:
            assert issue_text(wrapped(template, issue)) == issue


def test_the_probes_are_the_same_under_every_renderer(toy):
    first, second = (Tokenizer(str(toy / "dense"), renderer=version) for version in (1, 2))
    assert probes.prompts(first) == probes.prompts(second)
    assert first.fingerprint != second.fingerprint


@pytest.mark.parametrize("version", [1, 2])
def test_a_model_is_trained_and_scored_with_its_data_sets_renderer(toy, store, tmp_path, swerm, version):
    request = wrapped(TEMPLATES["swe-agent 1"], "fix it")
    pairs = [
        (trajectory(found.instance_id, attempt=found.patch, task=request), label) for found, label in pool(attempts=3)
    ]
    common = ["--store", fill(store, pairs).location, "--tokenizer", toy / "dense"]
    flags = ["--renderer", 1] if version == 1 else []
    assert swerm("build", *common, *flags, "--max-tokens", 1000, "--out", tmp_path / "data").code == 0
    manifest = tmp_path / "data/default/manifest.json"
    assert load_manifest(manifest).renderer == version
    assert swerm("build", *common, "--manifest", manifest, "--out", tmp_path / "again").code == 0
    assert hashes(tmp_path / "again/default") == hashes(tmp_path / "data/default")

    training = ["--data", tmp_path / "data", "--model", toy / "dense", "--batch-size", 2, "--max-steps", 1]
    done = swerm("train", *training, "--out", tmp_path / "model")
    assert done.code == 0, done.err
    steps = (Message("assistant", "done"),)
    in_template, bare = RewardModel.load(tmp_path / "model").score(
        [Trajectory(task, steps, "+x") for task in (request, "fix it")]
    )
    assert (in_template.num_tokens == bare.num_tokens) == (version == 2)
    assert ("Can you help" in Renderer(version=version).render(pairs[0][0])[1]["content"]) == (version == 1)
