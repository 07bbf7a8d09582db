import json
import subprocess
import sys

import pytest

from swerm.example.bugs import BUGS
from swerm.records import Trajectory
from swerm.store import Store
from tests import servers
from tests.collectors.samples import MINI
from tests.factories import diff, hashes, write_files
from tests.recipes import example_script, local_recipe
from tests.servers import Provider, serving


@pytest.mark.parametrize("kills", [2, pytest.param(16, marks=pytest.mark.slow)])
def test_kills_at_random_moments_lose_nothing_and_repeat_no_finished_rollout(example, toy, hub, tmp_path, kills):
    runs = {
        f"run{n}/{bug.name}.traj.json": MINI
        | {
            "instance_id": f"example__{bug.name}-1",
            "info": {
                "submission": diff({f"{bug.name}.py": bug.source(bug.broken)}, {f"{bug.name}.py": bug.source(text)})
            },
        }
        for bug in BUGS
        for n, text in enumerate([f"({bug.fix})", "None"])
    }
    repeated = []

    def script(model, text, step):
        if step == 0 and (tmp_path / "troubled/store/controls").exists():
            finished = Store(tmp_path / "troubled/store").columns(Trajectory, "policy", "task")
            repeated.extend(row for row in finished.rows() if row == (model, text))
        return example_script(model, text, step)

    with serving(Provider(script)) as provider:
        sections = {"imports": [{"path": write_files(tmp_path / "runs", runs)}], "mix": {"tokenizer": toy / "moe"}}
        recipes = [
            local_recipe(tmp_path / name, example, provider, publish={"repo_id": f"team/{name}"}, **sections)
            for name in ("calm", "troubled")
        ]
        done = servers.run(
            sys.executable, "-m", "tests.stages.crashing", *recipes, kills, env=hub.environment(tmp_path)
        )
    assert done.code == 0, done.err[-3000:]
    print(killed := json.loads(done.out))
    assert all(killed.values()) and sum(killed.values()) >= 50 * (kills > 2)
    assert not repeated
    assert hashes(tmp_path / "troubled/dataset") == hashes(tmp_path / "calm/dataset")
    calm, troubled = (hub.files(f"team/{name}") | {"README.md": None} for name in ("calm", "troubled"))
    assert calm == troubled


def test_a_full_disk_is_a_message_and_the_next_run_completes(example, tmp_path, swerm):
    (disk := tmp_path / "disk").mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=120k", "tmpfs", disk], capture_output=True).returncode:
        pytest.skip("needs the right to mount a small disk")
    try:
        with serving(Provider(example_script)) as provider:
            recipe = local_recipe(tmp_path, example, provider, store=disk / "store")
            done = servers.run(servers.SWERM, "collect", recipe)
            assert done.code == 1 and "No space left" in done.err and "Traceback" not in done.err
            subprocess.run(["mount", "-o", "remount,size=9m", disk], check=True)
            assert swerm("collect", recipe).code == swerm("label", recipe).code == 0
        assert "8 resolved, 8 unresolved, 0 unlabelled" in swerm("status", "--store", disk / "store").out
    finally:
        subprocess.run(["umount", disk], check=True)
