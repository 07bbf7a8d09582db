"""Small inputs, written for the tests."""

import hashlib
import io
import json
import random
import subprocess
import tarfile
import tempfile
import zipfile
from pathlib import Path

from benchmarks.common import CACHE, timed
from swerm.collectors.sealing import seal
from swerm.prompt.tokens import CHATML
from swerm.records import Label, Message, Trajectory, fingerprint
from tests import testbed

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def trajectory(name="owner__repo-1", said="done", attempt="", **fields):
    messages = (Message("assistant", "looking around"), Message("tool", said))
    defaults = {"task": "fix the bug", "messages": messages, "patch": f"+{attempt}", "policy": "p", "source": "s"}
    return seal(Trajectory(instance_id=name, **defaults | fields), attempt)


def pool(repos=12, tasks=4, attempts=6, signal=True, seed=0):
    """Pairs of a trajectory and its label. With `signal`, the last observation gives the label away."""
    chance, pairs = random.Random(seed), []
    for name in (f"owner__repo{repo}-{task}" for repo in range(repos) for task in range(tasks)):
        for attempt in range(attempts):
            policy = ["strong", "weak"][attempt % 2]
            resolved = chance.random() < ({"strong": 0.75, "weak": 0.35}[policy] if signal else 0.6)
            shown = resolved if signal else chance.random() < 0.5
            said = "looking around " * chance.randrange(8) + ("all right" if shown else "still wrong")
            source = ["gym", "smith"][int(name[-1]) % 2]
            pairs.append((trajectory(name, said, str(attempt), policy=policy, source=source), resolved))
    return pairs


def fill(store, pairs):
    store.add([found for found, _ in pairs])
    store.add([Label(found.id, resolved) for found, resolved in pairs if resolved is not None])
    return store


def hashes(folder):
    files = (path for path in Path(folder).rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): hashlib.sha256(path.read_bytes()).hexdigest() for path in files}


def write_files(folder, files):
    """A value is text, bytes, something for JSON, or None to delete."""
    for name, content in files.items():
        path = Path(folder, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        if content is None:
            path.unlink()
        else:
            text = content if isinstance(content, str | bytes) else json.dumps(content)
            path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return folder


def diff(before, changes, *options):
    """What git makes of the changes."""
    with tempfile.TemporaryDirectory() as folder:
        script = "git init -q; git add -Af; git write-tree"
        tree = subprocess.check_output(script, shell=True, cwd=write_files(folder, before), text=True).strip()
        subprocess.run(["git", "add", "-Af"], cwd=write_files(folder, changes), check=True)
        return subprocess.check_output(["git", "diff", "--cached", *options, tree], cwd=folder).decode()


@testbed.alone("project")
def image(client, files, then="true", base=testbed.BASE):
    """An image with these files committed in /testbed. `then` is run there afterwards."""
    tag = f"swerm-testbed/project:{fingerprint(sorted(files.items()), then, *{base} - {testbed.BASE})}"
    if not client.images.list(tag):
        archive = io.BytesIO()
        with tempfile.TemporaryDirectory() as folder, tarfile.open(fileobj=archive, mode="w") as tar:
            tar.add(write_files(folder, files), "testbed")
        identity = "git config user.name t; git config user.email t@localhost"
        script = f"set -e; cd /testbed; git init -qb main; {identity}; git add -A; git commit -qm start; {then}"
        container = client.containers.create(base, ["bash", "-c", script], network_disabled=True)
        container.put_archive("/", archive.getvalue())
        container.start()
        assert container.wait()["StatusCode"] == 0, container.logs()
        container.commit(*tag.split(":"))
        container.remove()
    return tag


@testbed.alone("qwen")
def qwen_vocabulary():
    """A folder with Qwen's vocabulary as a tokenizer.json, and `qwen.tiktoken` beside it, from Qwen's own wheel."""
    folder = CACHE / "qwen"
    if not (folder / "hf" / "tokenizer_config.json").exists():
        import sys

        from tokenizers import normalizers
        from transformers import PreTrainedTokenizerFast
        from transformers.convert_slow_tokenizer import TikTokenConverter
        from transformers.models.qwen2.tokenization_qwen2 import PRETOKENIZE_REGEX

        timed(sys.executable, "-m", "pip", "download", "--no-deps", "-d", folder, "qwen-agent==0.0.34")
        with zipfile.ZipFile(next(folder.glob("*.whl"))) as wheel:
            (folder / "qwen.tiktoken").write_bytes(wheel.read("qwen_agent/utils/qwen.tiktoken"))
        converter = TikTokenConverter(str(folder / "qwen.tiktoken"), PRETOKENIZE_REGEX, extra_special_tokens=[])
        backend = converter.converted()
        backend.normalizer = normalizers.NFC()
        backend.add_special_tokens(["<|endoftext|>", "<|im_start|>", "<|im_end|>"])
        backend.add_tokens(["<tool_call>", "</tool_call>", "<think>", "</think>"])
        tokenizer = PreTrainedTokenizerFast(tokenizer_object=backend, eos_token="<|im_end|>", chat_template=CHATML)
        tokenizer.save_pretrained(folder / "hf")
    return folder
