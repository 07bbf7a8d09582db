"""The usual way from raw runs to Parquet: json, datasets.map with the model's tokenizer on all cores, to_parquet.

Run as: usual_build.py RUNS LABELS_CSV TOKENIZER OUT [TIKTOKEN_FILE]. It is given its labels, and masks no secrets.
"""

import base64
import csv
import json
import os
import random
import sys
import unicodedata
from pathlib import Path

import datasets

runs, labels, name, out, *vocabulary = sys.argv[1:]
PATTERN = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)


def text(message):
    content = message.get("content") or ""
    content = content if isinstance(content, str) else "\n".join(block.get("text", "") for block in content)
    return "\n".join([content, *(call["function"]["arguments"] for call in message.get("tool_calls") or [])])


rows = []
for entry in csv.DictReader(Path(labels).read_text().splitlines()):
    if entry["resolved"] and (path := Path(runs, entry["run"], entry["path"])).exists():
        raw = json.loads(path.read_bytes())
        messages = raw.get("history") or raw.get("fncall_messages") or raw["messages"]
        steps = "\n".join(f"{m['role']}: {text(m)}" for m in messages if m["role"] != "system" and not m.get("is_demo"))
        question = f"{steps}\nPatch:\n{raw.get('info', {}).get('submission') or ''}\nIs the task solved?"
        answer = {"role": "assistant", "content": "YES" if entry["resolved"] == "1" else "NO"}
        rows.append(
            {
                "instance_id": entry["instance_id"],
                "prompt": [{"role": "user", "content": question}],
                "completion": [answer],
            }
        )

if vocabulary:
    import tiktoken

    ranks = {base64.b64decode(a): int(b) for a, b in map(bytes.split, Path(vocabulary[0]).read_bytes().splitlines())}
    encoding = tiktoken.Encoding("qwen", pat_str=PATTERN, mergeable_ranks=ranks, special_tokens={})

    def count(batch):
        texts = (unicodedata.normalize("NFC", prompt[0]["content"]) for prompt in batch["prompt"])
        return {"num_tokens": [len(encoding.encode_ordinary(content)) + 9 for content in texts]}
else:
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(name)

    def count(batch):
        ids = tokenizer.apply_chat_template(batch["prompt"], add_generation_prompt=True)["input_ids"]
        return {"num_tokens": [len(row) + 1 for row in ids]}


table = datasets.Dataset.from_list(rows).map(count, batched=True, batch_size=32, num_proc=os.cpu_count())
fits = [at for at, length in enumerate(table["num_tokens"]) if length <= 262_144]
yes, no = ([at for at in fits if rows[at]["completion"][0]["content"] == answer] for answer in ("YES", "NO"))
units = min(len(yes) // 2, len(no))
table.select(random.sample(yes, 2 * units) + random.sample(no, units)).to_parquet(out)
