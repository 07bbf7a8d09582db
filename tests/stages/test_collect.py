import json
import threading
import time
from collections import Counter
from pathlib import Path

from benchmarks.common import write_jsonl
from swerm.collectors.rollouts.gateway import prices
from swerm.recipe import Policy
from swerm.sources import to_task
from swerm.store import Store
from swerm.store.lease import Lease
from tests.collectors.samples import MINI
from tests.collectors.test_import import stored
from tests.factories import write_files
from tests.recipes import example_script, local_recipe, write_recipe
from tests.servers import SUBMIT, Provider, failure, replay, serving

TWO = {"instance_ids": ["*mean*", "*clamp*"]}
KEY = "a-key-with-no-known-prefix"


def test_each_fault_of_a_provider_lands_in_the_right_state(runnable, tmp_path, swerm, monkeypatch):
    rows = [runnable[name] for name in ("tobymao__sqlglot-3425", "django__django-15127")]
    troubles = [failure(429, "slow down"), failure(500, "oops"), "hang", (200, b"<html>"), (200, {"choices": []})]

    def script(model, text, step):
        fix = replay(next(to_task(row).gold_patch for row in rows if row["problem_statement"].strip()[:40] in text))
        if model == "flaky" and troubles:
            trouble = troubles.pop()
            return time.sleep(3) or SUBMIT if trouble == "hang" else trouble
        return {
            "flaky": [fix, SUBMIT],
            "overflows": [fix, failure(400, "This model's maximum context length is 4096 tokens")],
            "rambles": ["ls"] + [{"role": "assistant", "content": "No command."}] * 9,
            "snoops": ["git log --all --oneline; git reflog"] * 9,
            "down": [failure(503, "unavailable")],
            "locked": [failure(401, f"wrong key {KEY}")],
        }[model][step]

    monkeypatch.setenv("THE_KEY", KEY)
    with serving(Provider(script)) as server:
        policies = [
            {
                "name": name,
                "model": name,
                "endpoint": f"{server.url}/v1",
                "api_key_env": "THE_KEY",
                "concurrency": 1,
                "actions": actions,
            }
            for name, actions in zip(
                ["flaky", "overflows", "rambles", "snoops", "down", "locked"], ["tools", "text"] * 3, strict=True
            )
        ]
        sources = [{"name": "real", "tasks": write_jsonl(tmp_path / "tasks.jsonl", rows)}]
        limits = {"samples": 1, "max_steps": 4, "retries": 5, "request_seconds": 1}
        done = swerm("collect", write_recipe(tmp_path, sources=sources, policies=policies, collect=limits))
    results = stored(Store(tmp_path / "store"))
    assert Counter((found.policy, found.exit_status, found.finished, resolved) for found, resolved in results) == {
        ("flaky", "Submitted", True, True): 2,
        ("overflows", "ContextWindowExceeded", False, True): 2,
        ("rambles", "RepeatedFormatError", False, False): 2,
        ("snoops", "LimitsExceeded", False, False): 2,
    }
    snooping = next(found for found, _ in results if found.policy == "snoops")
    assert snooping.read_history and snooping.messages[1].content.count("Initial commit") == 1
    assert "No command." in next(found for found, _ in results if found.policy == "rambles").messages[2].content
    asked = Counter(request["model"] for request in server.requests)
    assert (asked["locked"], asked["down"], done.code) == (1, 12, 1)
    assert server.requests[0]["key"] == f"Bearer {KEY}"
    assert KEY not in done.text + repr(results) + swerm("status", "--store", tmp_path / "store", "--json").out


def test_only_what_is_new_is_rolled_out(example, provider, tmp_path, swerm):
    def rollouts(**options):
        provider.requests.clear()
        assert swerm("collect", local_recipe(tmp_path, example, provider, source=TWO, **options)).code == 0
        return len(provider.requests) // 2

    assert rollouts(models=["good"]) == 2
    assert rollouts(models=["good"], policy={"concurrency": 5}) == 0
    assert rollouts(models=["good"], collect={"samples": 2}) == 2
    assert rollouts(collect={"samples": 2}) == 4
    assert rollouts(models=["good"], policy={"temperature": 0.5}) == 2
    assert provider.requests[0]["temperature"] == 0.5
    status = json.loads(swerm("status", "--store", tmp_path / "store", "--json").out)
    assert [status[key] for key in ("trajectories", "resolved", "unresolved", "unlabelled")] == [10, 6, 4, 0]


def test_a_slow_policy_holds_up_no_other(example, provider, tmp_path, swerm):
    fast_is_done = threading.Event()

    def script(model, text, step):
        if sum(request["model"] == "good" for request in provider.requests) == 16:
            fast_is_done.set()
        return example_script(model, text, step) if model == "good" or fast_is_done.wait(60) else failure(401, "waited")

    provider.script = script
    assert "16 rollouts" in swerm("collect", local_recipe(tmp_path, example, provider)).out


def test_a_budget_stops_the_run_cleanly_and_a_dry_run_tells_the_rest(example, provider, tmp_path, swerm):
    priced = {"concurrency": 1, "usd_per_million": [1000, 0]}
    recipe = local_recipe(
        tmp_path, example, provider, ["good"], policy=priced, collect={"samples": 1, "budget_usd": 0.5}
    )
    done = swerm("collect", recipe)
    assert (done.code, len(provider.requests)) == (0, 6) and "5 not run: the budget is spent" in done.err
    estimate = swerm("collect", recipe, "--dry-run").out
    assert "5 rollouts are left, on 5 tasks in 5 images" in estimate and "$1.00" in estimate
    assert len(provider.requests) == 6
    unpriced = local_recipe(tmp_path, example, provider, collect={"budget_usd": 1})
    assert "needs the price of policy good" in swerm("collect", unpriced).err


def test_a_model_that_litellm_does_not_list_has_no_price_and_is_not_free():
    assert prices.price(Policy(name="p", model="anthropic/claude-sonnet-4-19990101")) is None
    assert min(prices.price(Policy(name="p", model="openai/gpt-4o"))) > 0


def test_giving_up_spares_held_out_tasks(example, provider, tmp_path, swerm):
    sections = {"collect": {"samples": 4, "give_up_after": 2}, "mix": {"validation_repos": ["example/mean"]}}
    recipe = local_recipe(tmp_path, example, provider, ["bad"], TWO, **sections)
    swerm("collect", recipe)
    assert Counter(found.repo for found, _ in stored(Store(tmp_path / "store"))) == {
        "example/mean": 4,
        "example/clamp": 2,
    }
    assert "nothing to do" in swerm("collect", recipe).out
    assert "given up" in swerm("status", recipe).out


def test_no_money_goes_to_a_task_that_cannot_be_judged(example, provider, tmp_path, swerm):
    first, second, third = (
        {**row, "docker_image": str(example / row["docker_image"])}
        for row in map(json.loads, (example / "tasks.jsonl").read_text().splitlines()[:3])
    )
    rows = [
        first | {"FAIL_TO_PASS": first["PASS_TO_PASS"]},
        second | {"problem_statement": ""},
        third | {"docker_image": None},
    ]
    done = swerm(
        "collect", local_recipe(tmp_path, example, provider, source={"tasks": write_jsonl(tmp_path / "t.jsonl", rows)})
    )
    assert not provider.requests
    assert all(cause in done.err for cause in ("skipped 1: no statement", "skipped 1: no image", "is unusable"))


def test_a_second_run_at_once_is_told_so(example, provider, tmp_path, swerm):
    claimed = {Policy(name="good", model="good").fingerprint: ["example__mean-1"]}
    with Lease(Store(tmp_path / "store", create=True), claimed):
        assert "Another run is collecting" in swerm("collect", local_recipe(tmp_path, example, provider)).err


def test_imported_patches_are_labelled_again_and_differences_shown(example, provider, tmp_path, swerm):
    row = json.loads((example / "tasks.jsonl").read_text().splitlines()[0])
    files = {
        "a.traj.json": MINI | {"instance_id": row["instance_id"], "info": {"submission": row["patch"]}},
        "report.json": {"resolved_ids": [], "unresolved_ids": [row["instance_id"]]},
    }
    swerm("import", write_files(tmp_path / "run", files), "--store", tmp_path / "store")
    recipe = local_recipe(tmp_path, example, provider, [])
    assert "1 resolved" in swerm("label", recipe).out
    assert "nothing to do" in swerm("label", recipe).out
    (differs,) = json.loads(swerm("status", "--store", tmp_path / "store", "--json").out)["disagreements"]
    assert (differs["published"], differs["ours"]) == (False, True)
    shown = swerm("show", differs["id"][:8], "--store", tmp_path / "store").out
    assert all(part in shown for part in ("ACTION", "Ran 2 tests", "Ours: resolved", "Published: unresolved"))


def test_doctor_names_what_is_wrong(example, provider, toy, tmp_path, swerm):
    done = swerm(
        "doctor", local_recipe(tmp_path, example, provider, ["served", "other"], mix={"tokenizer": toy / "moe"})
    )
    assert done.code == 1
    assert [line.split(":")[0] for line in done.out.splitlines() if not line.startswith("ok")] == [
        "FAILED  the endpoint of other"
    ]


def test_a_small_copy_of_the_papers_recipe(runnable, toy, tmp_path, swerm):
    """It has task files for Hub ids, a scripted server and one quick scaffold for the policies, and a toy model."""
    import tomllib

    from datasets import load_dataset

    recipe = tomllib.loads((Path(__file__).parents[2] / "recipes/paper.toml").read_text())
    names = [
        "tobymao__sqlglot-3425",
        "oauthlib__oauthlib.1fd52536.combine_file__09vlzwgc",
        "getmoto__moto-6190",
        "django__django-15127",
    ]
    tasks = [to_task(runnable[name]) for name in names]

    def script(model, text, step):
        return (
            SUBMIT if step or "Max" in model else replay(next(t.gold_patch for t in tasks if t.statement[:40] in text))
        )

    with serving(Provider(script)) as server:
        for source, name in zip(recipe["sources"], names, strict=True):
            source |= {
                "tasks": write_jsonl(tmp_path / f"{name}.jsonl", [runnable[name]]),
                "samples": 2 if source.get("split") else 1,
            }
        for own in recipe["policies"]:
            for key in ("api_key_env", "scaffold", "scaffold_folder"):
                own.pop(key, None)
            own |= {"endpoint": f"{server.url}/v1", "model": own["name"].title(), "concurrency": 1}
        recipe["mix"] |= {"tokenizer": toy / "moe", "total": 3, "exclude": [recipe["sources"][-1]["tasks"]]}
        path = write_recipe(tmp_path, **recipe)
        assert swerm("collect", path).code == 0
    assert swerm("build", path).code == 0
    splits = load_dataset(str(tmp_path / "dataset"), cache_dir=tmp_path / "cache")
    assert Counter(splits["test"]["policy"]) == dict.fromkeys(recipe["sources"][-1]["policies"], 2)
    assert set(splits["test"]["repo"]) == {"django/django"} and "django/django" not in splits["train"]["repo"]


def test_a_split_that_must_fail_fails_before_any_rollout(example, provider, toy, tmp_path, swerm):
    one_repository = {"repos": ["example/mean"]}
    recipe = local_recipe(tmp_path, example, provider, ["served"], one_repository, mix={"tokenizer": toy / "moe"})
    for command in (["doctor"], ["collect", "--dry-run"], ["run", "--dry-run"]):
        done = swerm(*command, recipe)
        assert done.code == 1 and "the build would fail" in done.text
    assert not provider.requests
