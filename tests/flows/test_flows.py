import csv
import os
import re
import shutil
import signal
import time
from pathlib import Path

import httpx2
import pytest

from benchmarks.common import write_jsonl
from tests import servers, testbed
from tests.factories import fill, hashes, pool
from tests.recipes import example_script, local_recipe, write_recipe
from tests.servers import SWERM, Provider, serving


def ask(environment, kind, **filters):
    return httpx2.post(f"{environment['PREFECT_API_URL']}/{kind}/filter", json=filters).json()


def state_of(environment, recipe):
    runs = [
        run
        for run in ask(environment, "flow_runs", sort="EXPECTED_START_TIME_ASC")
        if run["parameters"].get("recipe") == str(recipe)
    ]
    return [run["state_type"] for run in runs if run["state_type"] != "SCHEDULED"]


def tasks_of(example, folder, count):
    rows = [
        row | {"docker_image": str(example / row["docker_image"])} for row in testbed.jsonl(example / "tasks.jsonl")
    ]
    return write_jsonl(folder / "tasks.jsonl", rows[:count])


def test_the_example_runs_and_a_second_run_repeats_nothing(prefect_server, tmp_path, swerm):
    assert "toy" in swerm("example", tmp_path).out
    first = servers.run(SWERM, "run", tmp_path / "recipe.toml", env=prefect_server)
    assert first.code == 0, first.err
    assert (
        "64 rollouts; 40 resolved, 24 unresolved" in first.out and "Next, write a recipe with real tasks" in first.out
    )
    assert re.search(r"RM@4 [\d.]+, AUC [\d.]+, ECE [\d.]+", first.out)
    assert "Task run" not in first.text
    before = hashes(tmp_path)
    second = servers.run(SWERM, "run", tmp_path / "recipe.toml", env=prefect_server)
    assert second.out.count("nothing to do") == 4 and hashes(tmp_path) == before
    assert {"swerm-verdicts", "swerm-drops"} <= {artifact["key"] for artifact in ask(prefect_server, "artifacts")}


@pytest.mark.slow
def test_real_tasks_real_runs_and_a_real_model_in_one_recipe(prefect_server, runnable, data, tmp_path):
    from swerm.sources import to_task
    from tests.factories import SMOL

    rows = [runnable[name] for name in ("tobymao__sqlglot-3425", "django__django-15127")]

    def script(model, text, step):
        gold = next(task.gold_patch for task in map(to_task, rows) if task.statement[:40] in text)
        return servers.SUBMIT if step else servers.replay(gold) if model == "good" else "echo later >NOTES"

    with serving(Provider(script)) as provider:
        recipe = write_recipe(
            tmp_path,
            sources=[{"name": "runnable", "tasks": write_jsonl(tmp_path / "tasks.jsonl", rows), "instance_ids": ["*"]}],
            policies=[{"name": name, "model": name, "endpoint": f"{provider.url}/v1"} for name in ("good", "bad")],
            imports=[
                {"path": data / f"trajectories/runs/{run}.tar.zst"}
                for run in ("lite_swe-agent-0.x_gpt-4_run1", "lite_swe-agent-0.x_gpt-4_run2")
            ],
            collect={"samples": 1},
            mix={
                "max_tokens": 512,
                "too_long": "shorten",
                "total": 9,
                "validation_repos": ["mwaskom/seaborn", "pydata/xarray"],
            },
            train={"model": SMOL, "batch_size": 3},
        )
        done = servers.run(SWERM, "run", recipe, env=prefect_server)
    print(done.text)
    assert done.code == 0 and "4 rollouts; 2 resolved, 2 unresolved" in done.out
    assert re.search(r"Train: 3 steps.*RM@\d [\d.]+, AUC [\d.]+, ECE [\d.]+", done.out, re.S)


def test_a_study_runs_from_manifests_to_its_table(prefect_server, store, toy, tmp_path):
    fill(store, pool())
    plan = {
        "studies": ["scale", "policy", "window"],
        "sizes": [6, 12],
        "total": 9,
        "on_policy": "weak",
        "windows": [160, 4096],
    }
    recipe = write_recipe(
        tmp_path, mix={"max_tokens": 4096}, ablate=plan, train={"model": toy / "moe", "batch_size": 6}
    )
    done = servers.run(SWERM, "run", recipe, env=prefect_server)
    assert done.code == 0, done.err
    with (tmp_path / "ablations/table.csv").open() as file:
        assert [row["Study"] for row in csv.DictReader(file)] == ["scale"] * 2 + ["policy"] * 3 + ["window"] * 2
    assert servers.run(SWERM, "run", recipe, env=prefect_server).out.count("Train: nothing to do") == 6


def test_a_recipe_that_trains_on_new_data_sets_the_earlier_model_aside(prefect_server, store, toy, tmp_path):
    fill(store, pool())
    earlier = hashes(shutil.copytree(Path(__file__).parents[1] / "format1/model", tmp_path / "model"))
    recipe = write_recipe(tmp_path, mix={"max_tokens": 4096}, train={"model": toy / "moe", "max_steps": 1})
    done = servers.run(SWERM, "run", recipe, env=prefect_server)
    assert done.code == 0 and "model.earlier-1" in done.out, done.text
    assert earlier.items() <= hashes(tmp_path / "model.earlier-1").items()
    assert hashes(tmp_path / "model")["swerm.json"] != earlier["swerm.json"]


def test_a_failure_in_part_or_a_collapse_fails_the_flow(prefect_server, hub, store, toy, tmp_path):
    fill(store, pool())
    (tmp_path / "cut.traj").write_text('{"history": [')
    sections, environment = {"publish": {"repo_id": "team/data"}}, prefect_server | hub.environment(tmp_path)
    recipe = write_recipe(tmp_path, imports=[{"path": "cut.traj"}], mix={"tokenizer": toy / "moe"}, **sections)
    done = servers.run(SWERM, "run", recipe, env=environment)
    assert done.code == 1 and "cut.traj" in done.err and "Traceback" not in done.err
    assert (head := hub.head("team/data")) in done.out
    done = servers.run(
        SWERM, "run", write_recipe(tmp_path, mix={"tokenizer": toy / "moe", "total": 3}, **sections), env=environment
    )
    assert "The push is blocked" in done.err and hub.head("team/data") == head
    assert state_of(prefect_server, recipe) == ["FAILED", "FAILED"]


def test_a_schedule_fires_twice_and_does_only_the_new_task(prefect_server, example, toy, tmp_path):
    with serving(Provider(example_script)) as provider:
        source, mix = {"tasks": tasks_of(example, tmp_path, 4)}, {"tokenizer": toy / "moe"}
        recipe = local_recipe(tmp_path, example, provider, source=source, mix=mix, train={"model": toy / "moe"})
        child = servers.start(SWERM, "schedule", recipe, "--cron", "* * * * * */20", env=prefect_server)
        try:
            servers.wait_for(lambda: "COMPLETED" in state_of(prefect_server, recipe), 150)
            assert len(provider.requests) == 16
            tasks_of(example, tmp_path, 5)
            servers.wait_for(lambda: len(provider.requests) >= 20, 150)
            servers.wait_for(lambda: state_of(prefect_server, recipe).count("COMPLETED") >= 2, 60)
        finally:
            servers.end(child)
    assert all("pages()" in request["messages"][1]["content"] for request in provider.requests[16:])
    assert len(provider.requests) == 20 and not (tmp_path / "model").exists()


def test_an_address_that_is_not_prefects_api_is_named(prefect_server, tmp_path):
    recipe = write_recipe(tmp_path, mix={"total": 10})
    without_api = prefect_server | {"PREFECT_API_URL": prefect_server["PREFECT_API_URL"].removesuffix("/api")}
    done = servers.run(SWERM, "schedule", recipe, "--cron", "0 2 * * *", "--work-pool", "p", env=without_api)
    assert done.code == 1 and "usually ends in /api" in done.err


@pytest.mark.parametrize(
    ("send", "number", "code"),
    [(os.killpg, signal.SIGINT, 130), (os.kill, signal.SIGKILL, -9)],
    ids=["ctrl-c at a terminal", "kill -9"],
)
def test_a_stopped_run_returns_at_once_and_stops_the_embedded_server(example, toy, tmp_path, send, number, code):
    import psutil

    with serving(Provider(lambda *_: time.sleep(60) or "ls")) as provider:
        recipe = local_recipe(tmp_path, example, provider, mix={"tokenizer": toy / "moe"})
        child = servers.start(SWERM, "run", recipe, env={"PREFECT_HOME": str(tmp_path / "prefect")})
        servers.wait_for(lambda: provider.requests, 150)
        children = psutil.Process(child.pid).children(recursive=True)
        send(child.pid, number)
        _, err = child.communicate(timeout=15)  # The server shares this pipe, so it has ended too.
    assert child.returncode == code and "Traceback" not in err
    _, running = psutil.wait_procs(children, timeout=5)
    assert children and all(process.status() == psutil.STATUS_ZOMBIE for process in running)
