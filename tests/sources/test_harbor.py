"""Reading folders of Harbor's tasks."""

import pytest

from swerm.labelers.keys import inputs_hash
from swerm.recipe import Labelling, Sandboxes
from swerm.sources import load_tasks
from swerm.sources.harbor import Rule
from tests.harbor_tasks import harbor_task, write_task

UNFIT = {
    "several steps": {"steps": [{"name": "one"}]},
    "several containers": {"files": {"environment/docker-compose.yaml": "services: {}"}},
    "a second container": {"verifier": {"environment_mode": "separate"}},
    "an accelerator": {"environment": {"gpus": 1}},
    "not for Linux": {"environment": {"os": "Windows"}},
    "a list of hosts": {"agent": {"network_mode": "allowlist", "allowed_hosts": ["example.org"]}},
    "variable JUDGE_KEY": {"verifier": {"env": {"KEY": "${JUDGE_KEY}"}}},
    "neither a docker_image": {"image": None},
    "no solution": {"files": {"solution/solve.sh": None}},
    "no instruction.md": {"files": {"instruction.md": None}},
    "no task.toml": {"files": {"task.toml": None}},
    "not TOML": {"files": {"task.toml": "[agent"}},
    "verifier.timeout_sec": {"verifier": {"timeout_sec": "soon"}},
}


def test_each_task_that_cannot_run_is_refused_by_name_and_the_rest_are_read(tmp_path):
    write_task(tmp_path / "deep/below/good", files={"tests/cases.jsonl": '{"instance_id": "not a task"}\n'})
    for number, options in enumerate(UNFIT.values()):
        write_task(tmp_path / f"unfit-{number}", **options)
    (write_task(tmp_path / "linked") / "tests/secret").symlink_to(tmp_path / "deep/below/good/task.toml")
    write_task(tmp_path / "a/twin")
    write_task(tmp_path / "b/twin")
    found = load_tasks(str(tmp_path))
    assert list(found.tasks) == ["good"]
    for number, reason in enumerate(UNFIT):
        assert reason in found.refused[f"unfit-{number}"]
    assert "outside the task" in found.refused["linked"] and "twin" in found.refused


def test_the_statement_has_no_canary_however_the_file_was_saved(tmp_path):
    text = "\ufeff<!-- a canary GUID 1 -->\r\n# harbor-canary 2\r\n\r\nFeed the\r\n# canary\r\n"
    assert harbor_task(tmp_path / "task", files={"instruction.md": text.encode()}).statement == "Feed the\n# canary"


def test_no_variable_of_the_host_reaches_a_task(tmp_path, monkeypatch):
    monkeypatch.setenv("SOME_KEY", "secret")
    task = harbor_task(tmp_path / "task", environment={"env": {"KEY": "${SOME_KEY:-none}"}})
    assert Rule.model_validate_json(task.rule).settings.environment.env == {"KEY": "none"}


@pytest.mark.parametrize(
    ("tables", "agent", "tests"),
    [
        ({}, "public", "public"),
        ({"environment": {"allow_internet": False}}, "no-network", "no-network"),
        ({"environment": {"allow_internet": False, "network_mode": "public"}}, "public", "public"),
        (
            {"environment": {"network_mode": "no-network"}, "verifier": {"network_mode": "public"}},
            "no-network",
            "public",
        ),
    ],
)
def test_a_phase_overrides_the_environments_network_and_that_the_older_key(tmp_path, tables, agent, tests):
    settings = Rule.model_validate_json(harbor_task(tmp_path / "task", **tables).rule).settings
    assert (settings.agent_network, settings.tests_network) == (agent, tests)


def test_stored_results_depend_on_the_tests_and_the_solution(tmp_path):
    versions = [{}, {}, {"check": "test -s greeting"}, {"solve": "echo hello | tee greeting"}]
    hashes = [inputs_hash(harbor_task(tmp_path / "task", **one), Labelling(), Sandboxes()) for one in versions]
    assert hashes[0] == hashes[1] and len(set(hashes)) == 3
