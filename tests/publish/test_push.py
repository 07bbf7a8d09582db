import re
import sys
import threading

import pytest

from swerm.store import Store
from tests import servers
from tests.factories import fill, hashes, pool, trajectory
from tests.recipes import write_recipe

REPO = "team/data"
QUICK_PUSH = "import swerm.publish.push as p; p.FIRST_WAIT = 0.01; from swerm.cli import main; main()"


@pytest.fixture
def built(store, toy, tmp_path, swerm):
    """Builds into one folder, and returns it."""
    fill(store, pool())

    def build(**mix):
        assert swerm("build", write_recipe(tmp_path, mix={"tokenizer": toy / "moe"} | mix)).code == 0
        return tmp_path / "dataset"

    return build


def pushing(hub, folder):
    return servers.start(sys.executable, "-c", QUICK_PUSH, "push", folder, REPO, env=hub.environment(folder.parent))


def push(hub, folder):
    out, err = pushing(hub, folder).communicate()
    assert hub.head(REPO) in out, err
    return out


def config(files, name="default"):
    return {path: content for path, content in files.items() if path.startswith(f"{name}/")}


def on_disk(folder):
    return config({name: (folder / name).read_bytes() for name in hashes(folder)})


def test_a_data_set_with_no_pool_is_no_store(hub, built, tmp_path):
    push(hub, built())
    done = servers.run(servers.SWERM, "status", "--store", REPO, env=hub.environment(tmp_path))
    assert done.code == 1 and "published without its pool" in done.err


def test_a_push_is_one_private_commit_that_load_dataset_and_swerm_read_back(hub, built, toy, tmp_path):
    folder = built(pool=True)
    push(hub, folder)
    first = hub.head(REPO)
    assert hub.private[REPO] and len(hub.repos[REPO]) == 2
    assert "nothing had changed" in push(hub, folder) and hub.head(REPO) == first
    before, rows = on_disk(folder), len(Store(folder).columns(type(trajectory()), "id"))

    files = hub.files(REPO)
    card = files["README.md"].replace(
        b"configs:\n", b"license: mit\nconfigs:\n- config_name: theirs\n  data_files: theirs/*\n"
    )
    hub.commit(
        REPO,
        files
        | {
            "README.md": card + b"\nWritten by hand.\n",
            "theirs/x.parquet": before["default/train-00000.parquet"],
        },
    )
    push(hub, built(total=30))
    files = hub.files(REPO)
    assert config(files) == on_disk(folder) and "theirs/x.parquet" in files
    assert all(
        text in files["README.md"]
        for text in (b"Written by hand.", b"config_name: theirs", b"license: mit", b"| train | 30 | 20 |")
    )

    environment = hub.environment(tmp_path / "reader")
    script = f"from datasets import load_dataset as l; print(len(l({REPO!r})['train']), len(l({REPO!r}, 'pool', revision={first!r})['train']))"
    done = servers.run(sys.executable, "-c", script, env=environment)
    assert done.out == f"30 {rows}\n", done.err
    again = ["build", "--store", f"{REPO}@{first}", "--tokenizer", toy / "moe", "--out", tmp_path / "again"]
    assert servers.run(servers.SWERM, *again, env=environment | {"XDG_CACHE_HOME": str(tmp_path)}).code == 0
    assert on_disk(tmp_path / "again") == before

    train = [
        "train",
        "--data",
        f"{REPO}:default@{hub.head(REPO)}",
        "--model",
        toy / "moe",
        "--out",
        tmp_path / "model",
        "--max-steps",
        1,
    ]
    assert "Held out" in servers.run(servers.SWERM, *train, env=environment).out
    assert servers.run(servers.SWERM, "push", tmp_path / "model", "team/model", env=environment).code == 0
    assert {"swerm.json", "model.safetensors", "README.md"} <= hub.files("team/model").keys()


def test_a_push_that_is_killed_limited_or_raced_leaves_one_whole_version(hub, built):
    push(hub, folder := built())
    old, reached = on_disk(folder), threading.Event()
    new = on_disk(built(total=30))

    hub.before = lambda method, path: "/commit/" in path and (reached.set() or (503, {}))
    child = pushing(hub, folder)
    assert reached.wait(60)
    child.kill()
    child.wait()
    assert config(hub.files(REPO)) == old

    def race():
        hub.commit(REPO, hub.files(REPO) | {"other/x": b"kept"})

    troubles = [race, lambda: (429, {}), lambda: (429, {})]
    hub.before = lambda method, path: "/commit/" in path and troubles and troubles.pop()()
    push(hub, folder)
    assert not troubles and config(hub.files(REPO)) == new and "other/x" in hub.files(REPO)


def test_the_cards_snippet_trains_on_the_answer_of_a_long_row_without_swerm(store, toy, tmp_path, swerm):
    fill(
        store,
        [
            (trajectory(t.instance_id, "x y " * 400, t.patch, policy="<b>|p"), resolved)
            for t, resolved in pool(repos=4, tasks=1)
        ],
    )
    swerm(
        "build",
        "--store",
        store.location,
        "--tokenizer",
        toy / "dense",
        "--total",
        3,
        "--out",
        tmp_path / "PATH_OR_HUB_ID",
    )
    (tmp_path / "dense").symlink_to(toy / "dense")
    card = (tmp_path / "PATH_OR_HUB_ID/README.md").read_text()
    assert "<b>" not in card
    snippet = re.search(r"```python\n(.*?)```", card, re.S)[1].replace(
        "SFTConfig(", "SFTConfig(use_cpu=True, max_steps=1, "
    )
    check = """
batch = next(iter(trainer.get_train_dataloader()))
supervised = batch["labels"][0] != -100
assert supervised.int().argmax() + 1 in rows["num_tokens"] and len(supervised) > 1024
print(repr(trainer.processing_class.decode(batch["input_ids"][0][supervised])))
"""
    done = servers.run(
        sys.executable,
        "-c",
        f"import sys; sys.modules['swerm'] = None\n{snippet}{check}",
        cwd=tmp_path,
        env={"HF_HOME": str(tmp_path)},
    )
    assert re.search(r"'(YES|NO)<\|im_end\|>\\n'", done.out), done.text
