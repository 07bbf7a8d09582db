"""Harbor's tasks through `swerm collect`, and the recipe that prints pass@1."""

import re
import signal
import tomllib

import pytest

from benchmarks.common import write_jsonl
from swerm.records import Retirement, Trajectory
from swerm.stages.pass_rates import wilson_interval
from swerm.store import Store, index
from tests import polyglot, servers, testbed
from tests.harbor_tasks import CHECK, SOLVE, scripted_policy, write_task
from tests.recipes import write_recipe


def harbor_recipe(folder, commands):
    sources = [{"name": "harbor", "tasks": folder / "tasks"}]
    policies = [scripted_policy(folder, "agent", commands)]
    return write_recipe(folder, sources=sources, policies=policies, collect={"samples": 1})


def labels(folder):
    return dict(index.labelled(Store(folder / "store"), "instance_id").select("instance_id", "resolved").rows())


def test_rollouts_are_labelled_and_none_is_paid_for_twice(client, tmp_path, swerm):
    commands = {"right": [SOLVE], "wrong": ["ls"], "wrecked": ["touch wreck"]}
    for name in commands:
        write_task(tmp_path / "tasks" / name, check=f"[ -e wreck ] && exit; {CHECK}")
    write_task(tmp_path / "tasks/stepwise", steps=[{"name": "one"}])
    recipe = harbor_recipe(tmp_path, commands)
    first = swerm("collect", recipe)
    assert first.code == 0 and "several steps" in first.err and "left no reward" in first.err
    assert "Collect: nothing to do" in swerm("collect", recipe).out and swerm("label", recipe).code == 0
    assert labels(tmp_path) == {"right": True, "wrong": False, "wrecked": None}
    write_task(tmp_path / "tasks/right", check="grep -qx hi greeting", solve="echo hi >greeting")
    assert "Collect: 1 rollouts" in swerm("collect", recipe).out  # Only a new sandbox can meet the new tests.
    assert labels(tmp_path) == {"right": False, "wrong": False, "wrecked": None}


def test_a_rollout_whose_run_was_killed_before_its_verdict_is_run_again(client, tmp_path, swerm):
    write_task(tmp_path / "tasks/slow", check=f"[ -e stall ] && sleep 600; {CHECK}")
    child = servers.start(servers.SWERM, "collect", harbor_recipe(tmp_path, {"slow": ["touch stall"]}))
    servers.wait_for(lambda: any(tmp_path.glob("store/trajectories/*.parquet")), 120)
    child.send_signal(signal.SIGKILL)
    child.communicate()
    assert labels(tmp_path) == {"slow": None}
    assert swerm("collect", harbor_recipe(tmp_path, {"slow": [SOLVE]})).code == 0
    assert labels(tmp_path) == {"slow": True}
    store = Store(tmp_path / "store")
    assert (len(store.columns(Trajectory, "id")), len(store.columns(Retirement, "slot"))) == (2, 1)


@pytest.mark.parametrize(
    ("passes", "count", "expected"), [(81, 263, (0.2553, 0.3662)), (0, 20, (0, 0.1611)), (1, 29, (0.0061, 0.1718))]
)
def test_the_interval_is_wilsons(passes, count, expected):
    assert wilson_interval(passes / count, count) == pytest.approx(expected, abs=1e-4)


def test_a_small_copy_of_the_recipe_prints_its_table_from_all_four_kinds_of_task(
    client, runnable, prefect_server, tmp_path
):
    verified = runnable["django__django-15127"]
    live, multilingual = polyglot.live_row(client, polyglot.TAP), polyglot.multilingual_row(client, polyglot.GO)
    for name, solve in {"solved": SOLVE, "failed": SOLVE, "broken": "true"}.items():
        write_task(tmp_path / "terminal-bench-2" / name, solve=solve)
    commands = {
        verified["instance_id"]: [servers.replay(verified["patch"])],
        live["instance_id"]: ["sed -i 's/a - b/a * b/' calc.js"],
        multilingual["instance_id"]: ["sed -i 's/a - b/a + b/' calc.go"],
        "solved": [SOLVE],
        "failed": ["ls"],
    }
    sections = tomllib.loads((testbed.ROOT / "recipes/evaluate-policy.toml").read_text())
    for source, row in zip(sections["sources"], [verified, live, multilingual], strict=False):
        source["tasks"] = write_jsonl(tmp_path / f"{source['name']}.jsonl", [row])
    sections["policies"] = [scripted_policy(tmp_path, "policy", commands) | {"temperature": 0}]
    done = servers.run(servers.SWERM, "run", write_recipe(tmp_path, **sections), env=prefect_server)
    assert done.code == 0, done.err
    table = {line.split()[0]: " ".join(line.split()[2:]) for line in done.out.splitlines() if "%" in line}
    assert table["swe-bench-verified"] == table["swe-bench-multilingual"] == "1 1 0 0 100.0% 20.7% to 100.0% 100.0%"
    assert table["swe-bench-live"] == "1 0 1 0 0.0% 0.0% to 79.3% 0.0%"
    assert table["terminal-bench"] == "3 1 1 1 50.0% 9.5% to 90.5% 33.3%"
    assert re.search(r"leaves out:\n  1 x broken is unusable", done.out) and not (tmp_path / "dataset").exists()
