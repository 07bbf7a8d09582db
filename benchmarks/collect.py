"""`make bench-collect`: what swerm adds to an agent's step, how busy it keeps a server, and whether memory stays flat.

`ARGS=long` adds 10,000 rollouts, and what Prefect adds to a labelling run of ten minutes.
"""

import json
import statistics
import sys
import tempfile
import time
from itertools import pairwise
from pathlib import Path

import docker
import psutil

from benchmarks.common import SWERM, timed, verdict, write_jsonl
from swerm.model.toy import write_toy_model
from swerm.store import Store
from tests import projects, servers, testbed
from tests.factories import fill, pool, trajectory
from tests.recipes import write_recipe
from tests.servers import SUBMIT, Provider, serving


def recipe_for(folder, provider, rows, samples, concurrency, **sections):
    policy = {"name": "p", "model": "p", "endpoint": f"{provider.url}/v1", "concurrency": concurrency}
    sources = [{"name": "s", "tasks": write_jsonl(folder / "tasks.jsonl", rows)}]
    return write_recipe(folder, sources=sources, policies=[policy], collect={"samples": samples}, **sections)


def rollouts(row, steps, delay, samples, concurrency):
    """The start and end of each request."""
    spans = []

    def script(model, text, step):
        start = time.perf_counter()
        time.sleep(delay * (0.5 + hash(start) % 100 / 100))
        spans.append((start, time.perf_counter()))
        return "printf '%2000s'" if step < steps - 1 else SUBMIT

    with tempfile.TemporaryDirectory() as folder, serving(Provider(script)) as provider:
        timed(SWERM, "collect", recipe_for(Path(folder), provider, [row], samples, concurrency))
    return sorted(spans)


def busy_share(spans, slots):
    """From the first request until the last rollouts begin to drain, which no client can help."""
    start, end = spans[0][0], spans[len(spans) * 3 // 5][0]
    return sum(max(0, min(b, end) - a) for a, b in spans) / (slots * (end - start))


def scoring_share(folder):
    spans = []

    class Slow:
        def answer(self, method, path, headers, body):
            if method == "GET":
                return 200, {"data": [{"id": str(qwen_vocabulary() / "hf")}]}
            request, start = json.loads(body), time.perf_counter()
            time.sleep(0.5)
            spans.append((start, time.perf_counter()))
            found = [[-1.0, token, None] for token in request["token_ids_logprob"]]
            return 200, {
                "meta_info": {"prompt_tokens": len(request["input_ids"]), "output_token_ids_logprobs": [found]}
            }

    from benchmarks.common import real_runs
    from tests.factories import qwen_vocabulary

    with serving(Slow()) as server:
        flags = ["--endpoint", server.url, "--server", "sglang", "--out", folder / "s.jsonl", "--max-tokens", 262_144]
        timed(
            SWERM,
            "score",
            real_runs() / "verified_mini-swe-agent-1.15_gemini-3-pro",
            "--model",
            qwen_vocabulary() / "hf",
            *flags,
        )
    return busy_share(sorted(spans), 16)


def memory_over_rollouts(folder, count=10_000):
    from swerm.example import write_inputs

    write_inputs(folder)
    row = testbed.jsonl(folder / "tasks.jsonl")[0]
    rows = [row | {"instance_id": f"t-{n}"} for n in range(count // 100)]
    with serving(Provider(lambda *_: SUBMIT)) as provider:
        child = servers.start(SWERM, "collect", recipe_for(folder, provider, rows, 100, 4, sandbox={"kind": "local"}))
        sizes = []
        for done in (count // 10, count // 2, count - 20):
            servers.wait_for(lambda done=done: len(provider.requests) >= done, 3600)
            sizes.append(psutil.Process(child.pid).memory_info().rss / 2**20)
        child.communicate()
    return sizes


def orchestration(folder, row, seconds=600):
    """The time of `swerm run` that is not inside its label and build stages, on a server that is already up."""
    write_toy_model(folder / "toy", [])
    slow = row | {"install_config": row["install_config"] | {"test_cmd": "sleep 11; python -m pytest -rA"}}
    patches = [projects.patch({"calc/__init__.py": f"{projects.FIXED}# {n}\n"}) for n in range(seconds // 6)]
    fill(
        Store(folder / "store", create=True),
        pool() + [(trajectory(row["instance_id"], patch=p), None) for p in patches],
    )
    sources = [{"name": "s", "tasks": write_jsonl(folder / "tasks.jsonl", [slow])}]
    recipe, port = write_recipe(folder, sources=sources, mix={"tokenizer": folder / "toy"}), servers.free_port()
    environment = {"PREFECT_HOME": str(folder), "PREFECT_API_URL": f"http://127.0.0.1:{port}/api"}
    with servers.process(
        [sys.executable, "-m", "prefect", "server", "start", "--host", "127.0.0.1", "--port", port], port, environment
    ):
        whole = timed(SWERM, "run", recipe, env=environment).seconds
        import httpx2

        time.sleep(10)
        stages = httpx2.post(f"{environment['PREFECT_API_URL']}/task_runs/filter", json={}).json()
    return whole, whole - sum(stage["total_run_time"] for stage in stages)


def main():
    client = docker.from_env()
    testbed.build_base(client)
    row = projects.row(client)
    step = 1000 * statistics.mean(b[0] - a[1] for a, b in pairwise(rollouts(row, 100, 0, 1, 1)))
    busy = busy_share(rollouts(row, 12, 4, 64, 32), 32)
    with tempfile.TemporaryDirectory() as name:
        scoring = scoring_share(Path(name))
    checks = {
        f"{step:.0f} ms from a reply to the next request, the command included (50 ms)": step < 50,
        f"32 rollouts at once keep a server of 4 s a reply {busy:.0%} busy (90%)": busy >= 0.9,
        f"scoring keeps a server of 0.5 s a reply {scoring:.0%} busy (90%)": scoring >= 0.9,
    }
    if "long" in sys.argv:
        with tempfile.TemporaryDirectory() as first, tempfile.TemporaryDirectory() as second:
            sizes, (whole, extra) = memory_over_rollouts(Path(first)), orchestration(Path(second), row)
        checks[f"memory after 1,000, 5,000 and 10,000 rollouts: {[round(size) for size in sizes]} MB (flat)"] = (
            sizes[2] < 1.15 * sizes[0]
        )
        checks[f"{extra:.1f} s of a {whole:.0f} s run are outside its stages (2%)"] = extra < 0.02 * whole
    verdict(checks)


if __name__ == "__main__":
    main()
