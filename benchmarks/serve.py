"""What `swerm serve` adds to a request, and how busy 64 clients keep a slow model server through it.

    python -m benchmarks.serve [--quick]

The model server is a stand-in for vLLM that waits and computes nothing. The trajectories are this project's source
files, as an agent would see them, in Qwen's tokens.
"""

import argparse
import http.client
import json
import shutil
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import cycle
from pathlib import Path
from statistics import median

import msgspec

from benchmarks.common import ROOT, SWERM, verdict
from swerm.prompt.tokens import Tokenizer
from swerm.verifiers.attempts import to_trajectory
from tests import servers
from tests.factories import qwen_vocabulary

TOKENS = 50_000
CLIENTS = 64
SLOTS = 32
SECONDS_A_PROMPT = 1.0
"""With 32 slots, that is 1.6 million tokens a second, which is more than a node of GPUs reads."""
MOST_ADDED_MS = 20
LEAST_BUSY = 0.9


class Request(msgspec.Struct):
    prompt: msgspec.Raw
    logprob_token_ids: list[int]


class SlowModel:
    def __init__(self):
        self.seconds, self.slots, self.spans = 0, threading.Semaphore(SLOTS), []

    def answer(self, method, path, headers, body):
        if path == "/v1/models":
            return 200, {"data": [{"id": "model"}]}
        request = msgspec.json.decode(body, type=Request)
        with self.slots:
            start = time.perf_counter()
            time.sleep(self.seconds)
            self.spans.append((start, start + self.seconds))
        top = {f"token_id:{token}": -0.3 - at * 0.77 for at, token in enumerate(request.logprob_token_ids)}
        usage = {"prompt_tokens": bytes(request.prompt).count(b",") + 1}
        return 200, {"choices": [{"logprobs": {"top_logprobs": [top]}}], "usage": usage}

    def busy(self, start, end):
        return sum(max(0, min(end, b) - max(start, a)) for a, b in self.spans) / (SLOTS * (end - start))


def long_rollout(tokenizer):
    messages = [{"role": "user", "content": "Scores tie. Find out why."}]
    rollout = {"messages": messages, "patch": "", "resolved": False, "finished": True}
    files = cycle(sorted((ROOT / "swerm").rglob("*.py")))
    while tokenizer.count(tokenizer.renderer.render(to_trajectory(rollout))) < TOKENS:
        file = next(files)
        messages.append({"role": "assistant", "content": f"I will read it.\n```bash\nhead -c 2000 {file.name}\n```"})
        messages.append({"role": "user", "content": file.read_text()[:2000]})
    return rollout


class Client:
    def __init__(self, port):
        self._connection = http.client.HTTPConnection("127.0.0.1", port, timeout=60)

    def post(self, body):
        """The status, or the kind of the first item's error."""
        self._connection.request("POST", "/v1/reward", body, {"Content-Type": "application/json"})
        reply = self._connection.getresponse()
        results = json.loads(reply.read()).get("results")
        return results[0]["error"]["kind"] if results and "error" in results[0] else reply.status


@contextmanager
def swerm_serve(folder, endpoint):
    port = servers.free_port()
    with servers.process([SWERM, "serve", "--model", folder, "--endpoint", endpoint, "--port", port], port):
        yield port


def median_ms(call, times):
    taken = []
    for _ in range(times):
        start = time.perf_counter()
        call()
        taken.append(time.perf_counter() - start)
    return 1000 * median(taken)


def under_load(model, port, body, seconds, bad_bodies=()):
    """How busy the model server is after its first prompts, and what the good and the bad requests were answered."""
    start = time.perf_counter() + 2 * SECONDS_A_PROMPT
    end = start + seconds

    def keep_sending(bodies, pause=0.0):
        client, answers = Client(port), Counter()
        for one in cycle(bodies):
            answers[client.post(one)] += 1
            time.sleep(pause)
            if time.perf_counter() > end:
                break
        return answers

    with ThreadPoolExecutor(CLIENTS + 1) as pool:
        bad = pool.submit(keep_sending, bad_bodies, 0.1)
        good = sum(pool.map(keep_sending, [[body]] * CLIENTS), Counter())
    return model.busy(start, end), good, bad.result()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="Run each part briefly, to see that it works.")
    times, seconds = (10, 2) if parser.parse_args().quick else (200, 20)
    with tempfile.TemporaryDirectory() as scratch, servers.serving(SlowModel()) as model:
        folder = shutil.copytree(qwen_vocabulary() / "hf", Path(scratch) / "model")
        (folder / "config.json").write_text(json.dumps({"max_position_embeddings": 262_144}))
        tokenizer = Tokenizer(str(folder))
        rollout = long_rollout(tokenizer)
        text = tokenizer.text(tokenizer.renderer.render(to_trajectory(rollout)))
        body = json.dumps({"items": [rollout]}).encode()
        bad_bodies = [b"{", b'{"items": [{"messages": 1, "resolved": true}]}', b"[" * 100_000, b" " * 40_000_000]
        with swerm_serve(folder, model.url) as port:
            client = Client(port)
            assert client.post(body) == 200
            whole = median_ms(lambda: client.post(body), times)
            tokenizing = median_ms(lambda: tokenizer.encode(text), times)
            model.seconds = SECONDS_A_PROMPT
            busy, good, _ = under_load(model, port, body, seconds)
            busy_beside_bad, good_beside_bad, bad = under_load(model, port, body, seconds, bad_bodies)

    print(f"| {len(tokenizer.encode(text)):,} tokens in {len(rollout['messages'])} messages | |\n|---|---|")
    print(f"| A request, to a model that answers at once | {whole:.1f} ms |")
    print(f"| Of that, tokenizing | {tokenizing:.1f} ms |")
    print(f"| The model's {SLOTS} slots are busy, with {CLIENTS} clients | {busy:.1%} |")
    print(f"| The same, beside {bad.total()} bad or oversized requests | {busy_beside_bad:.1%} |\n")
    verdict(
        {
            f"It adds under {MOST_ADDED_MS} ms beyond tokenizing": whole - tokenizing < MOST_ADDED_MS,
            f"The model is {LEAST_BUSY:.0%} busy, also beside bad requests": min(busy, busy_beside_bad) >= LEAST_BUSY,
            "Every good request got its reward": set(good + good_beside_bad) == {200},
            "Every bad request was refused": set(bad) == {400, 413, "refused"},
        }
    )


if __name__ == "__main__":
    main()
