"""A push replaces only what swerm pushed, sends only what was built, and makes nothing public unasked."""

import json
import shutil
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from huggingface_hub import constants

from swerm.errors import UserError
from swerm.publish.push import check_destination
from tests import servers
from tests.factories import fill, pool

REPO = "team/name"
FORMAT1 = Path(__file__).parents[1] / "format1"


class Hub(servers.Hub):
    """Also tells the truth about visibility."""

    def _revision(self, repo, *rest):
        status, info = super()._revision(repo, *rest)
        return status, info | {"private": self.private.get(repo, True)}

    def add(self, files):
        """A commit of the user's."""
        self.commit(REPO, (self.files(REPO) if REPO in self.repos else {}) | files)


@pytest.fixture
def hub(monkeypatch, tmp_path):
    with servers.serving(Hub()) as stand_in:
        monkeypatch.setenv("HF_TOKEN", "test")
        downloads = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, stand_in.url)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", downloads)
        monkeypatch.setattr(constants, "ENDPOINT", stand_in.url)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_XET", True)
        yield stand_in


@pytest.fixture
def old(tmp_path):
    """What release 0.1 wrote."""
    return Path(shutil.copytree(FORMAT1, tmp_path / "old"))


@pytest.fixture
def build(store, toy, tmp_path, swerm):
    fill(store, pool())

    def run(*flags, out="dataset"):
        done = swerm("build", "--store", store.location, "--tokenizer", toy / "moe", "--out", tmp_path / out, *flags)
        assert done.code == 0, done.err
        return tmp_path / out

    return run


def files_of(folder):
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def as_released_pushed(model):
    return {name: data for name, data in files_of(model).items() if "/" not in name}


def retrain(model):
    info = json.loads((model / "swerm.json").read_text())
    (model / "swerm.json").write_text(json.dumps(info | {"training": "0" * 32}))
    (model / "model.safetensors").rename(model / "model-00001-of-00001.safetensors")


def refused(hub, swerm, *arguments):
    before = dict(hub.repos.get(REPO, {}))
    done = swerm("push", *arguments)
    assert done.code == 1 and hub.repos.get(REPO, {}) == before
    return done.err


@pytest.mark.parametrize("pushed_by", ["this release", "release 0.1"])
def test_a_model_replaces_only_swerms_own_and_only_when_told(hub, old, swerm, pushed_by):
    model = old / "model"
    if pushed_by == "release 0.1":
        hub.add(as_released_pushed(model))
    else:
        assert "send    model.safetensors" in swerm("push", model, REPO).out
    names = ["README.md", "modeling_rm.py", "model_card.png", "models/v1/model.safetensors", "adapter_notes.md"]
    mine = dict.fromkeys([*names, "vocab.json"], b"mine")
    hub.add(mine)
    (model / "notes.txt").write_text("private")
    assert swerm("push", model, REPO).code == 0
    retrain(model)
    assert "--overwrite" in refused(hub, swerm, model, REPO)
    done = swerm("push", model, REPO, "--overwrite")
    assert "delete  model.safetensors" in done.out and "keep    README.md" in done.out
    files = hub.files(REPO)
    assert mine.items() <= files.items() and "model-00001-of-00001.safetensors" in files
    assert "model.safetensors" not in files and "notes.txt" not in files


def test_a_model_of_the_users_or_an_edited_file_is_never_replaced(hub, old, swerm):
    hub.add({"model.safetensors": b"mine"})
    assert "model.safetensors in team/name" in refused(hub, swerm, old / "model", REPO, "--overwrite")
    hub.commit(REPO, {".gitattributes": b""})
    assert swerm("push", old / "model", REPO).code == 0
    hub.add({"config.json": hub.files(REPO)["config.json"].swapcase()})
    retrain(old / "model")
    assert "config.json in team/name" in refused(hub, swerm, old / "model", REPO, "--overwrite")


def test_a_data_set_of_release_0_1_is_updated_around_the_users_files(hub, old, build, swerm):
    mine = {"default/notes.md": b"mine", "pool/notes.md": b"mine", "other/manifest.txt": b"mine"}
    hub.add(files_of(old / "dataset") | mine | {"default/train-00001.parquet": b"a second shard"})
    folder = build()
    (folder / "default/secret-notes.txt").write_text("private")
    assert swerm("push", folder, REPO).code == 0
    files = hub.files(REPO)
    built = {name for name in files_of(folder) if name.startswith("default/")} - {"default/secret-notes.txt"}
    assert files.keys() == {"README.md", *built, *mine}
    assert b"config_name: pool" not in files["README.md"]
    assert not any(str(folder.parent.parent).encode() in data for data in files.values())


@pytest.mark.parametrize(
    "theirs",
    [
        {"README.md": b"---\nconfigs:\n- config_name: default\n  data_files: mine/*\n---\n", "mine/a.csv": b"a"},
        {"data/train-00000-of-00001.parquet": b"mine"},
        {"default/train-00000.parquet": b"mine"},
        {"default/manifest.json": b"{}"},
    ],
)
def test_a_data_set_of_the_users_is_neither_replaced_nor_hidden(hub, old, swerm, theirs):
    hub.add(theirs)
    refused(hub, swerm, old / "dataset", REPO, "--overwrite")


def test_a_pool_goes_with_the_build_that_had_it_and_with_no_other(hub, build, swerm, tmp_path):
    def has_pool():
        files = hub.files(REPO)
        assert ("pool/swerm-store.json" in files) == (b"config_name: pool" in files["README.md"])
        return any(name.startswith("pool/") for name in files)

    assert swerm("push", build("--pool"), REPO).code == 0 and has_pool()
    (tmp_path / "small.toml").write_text('[mix]\nname = "small"\n')
    assert swerm("push", build(tmp_path / "small.toml", out="other"), REPO).code == 0 and has_pool()
    assert swerm("push", build("--no-pool"), REPO).code == 0 and not has_pool()
    assert "small/manifest.json" in hub.files(REPO)


def test_a_name_with_no_owner_or_a_file_creates_no_repository(hub, old, swerm):
    assert "OWNER/data" in swerm("push", old / "dataset", "data").err
    assert "is not a folder. Name one" in swerm("push", old / "dataset/README.md", "team/data").err
    assert not hub.repos


def test_a_public_repository_needs_leave(hub, old, swerm):
    check_destination(REPO, private=True)
    assert "the public repository" in swerm("push", old / "dataset", REPO, "--public").out
    assert "--public" in refused(hub, swerm, old / "dataset", REPO)
    check_destination(REPO, private=False)
    with pytest.raises(UserError, match="private = false"):
        check_destination(REPO, private=True)


def test_a_secret_or_a_changed_shard_stops_the_push_before_a_repository_exists(hub, old, build, swerm):
    secret = "ghp_" + "a1B2c3D4e5F6g7H8i9J0" + "k1L2m3N4o5P6q7R8"
    leaky = pa.table({"prompt": [[{"content": "fine"}], [{"content": f"export GITHUB_TOKEN={secret}"}]]})
    for folder, cause in ((old / "dataset", "(row 2"), (build(), "is not as swerm built it")):
        pq.write_table(leaky, folder / "default/train-00000.parquet")
        message = refused(hub, swerm, folder, REPO)
        assert cause in message and secret not in message and not hub.repos and not hub.blobs


def test_the_local_paths_of_an_older_build_stay_here(hub, old, swerm):
    path = old / "dataset/default/manifest.json"
    manifest = json.loads(path.read_text()) | {"tokenizer": "/home/someone/toy"}
    manifest["settings"]["exclude"] = ["/home/someone/benchmark.jsonl"]
    path.write_text(json.dumps(manifest))
    assert swerm("push", old / "dataset", REPO).code == 0
    assert not any(b"someone" in data for data in hub.files(REPO).values())
    manifest["counts"][0]["policy"] = "/home/someone/checkpoint"
    path.write_text(json.dumps(manifest))
    assert "local path" in refused(hub, swerm, old / "dataset", REPO)
