import csv
import gzip
import io
import json
import re
import shutil
import tarfile
import zipfile
from collections import Counter
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from swerm.prompt import Renderer
from swerm.store import Store, index
from swerm.support.files import read_rows
from tests import servers
from tests.collectors.runs import stored
from tests.collectors.samples import CHAT, LEAK, MINI, NAME, ROW, SAMPLES, lines
from tests.factories import hashes, write_files


def mini(name, patch="+x", cost=0):
    return MINI | {"instance_id": name, "info": {"submission": patch, "model_stats": {"instance_cost": cost}}}


@pytest.mark.parametrize("name", SAMPLES)
def test_each_format_gives_the_agents_work_and_leaks_nothing(name, tmp_path, store, swerm):
    files, patch, verdict = SAMPLES[name]
    assert swerm("import", write_files(tmp_path / LEAK, files), "--store", store.location).code == 0
    ((found, resolved),) = stored(store)
    prompt = str(Renderer().render(found))
    assert LEAK not in prompt
    task = NAME if name == "codex exec" else "TASK"
    assert not found.cut_short or found.exit_status == LEAK
    assert prompt.index(task) < prompt.index("ACTION") < prompt.index("SEEN")
    assert (found.patch, resolved) == (patch, verdict)


def test_importing_again_adds_nothing_in_any_wrapping(tmp_path, store, swerm):
    rows = [
        ROW | {"trajectory": CHAT[1:], "trajectory_id": f"t{n}", "model_patch": "+x", "resolved": n} for n in (0, 1)
    ]
    run = write_files(tmp_path / "run", {"rows.jsonl": lines(rows)})
    assert "2 new" in swerm("import", run, "--store", store.location).out
    before = hashes(store.location)
    pq.write_table(
        pa.Table.from_pylist([row | {"trajectory": json.dumps(CHAT[1:])} for row in rows]), tmp_path / "rows.parquet"
    )
    saved = {"crlf.JSONL": "\ufeff" + lines(rows).replace("\n", "\r\n\r\n"), "list.json": json.dumps(rows, indent=1)}
    saved["cr.jsonl"] = lines(rows).replace("\n", "\r")
    write_files(tmp_path, saved | {"rows.jsonl.gz": gzip.compress(lines(rows).encode())})
    archives = [shutil.make_archive(tmp_path / "moved", kind, run) for kind in ("zip", "gztar", "xztar")]
    for path in [*archives, *(tmp_path / name for name in [*saved, "rows.parquet", "rows.jsonl.gz"])]:
        assert "2 trajectories, 0 new" in swerm("import", path, "--store", store.location).out
    assert hashes(store.location) == before
    swerm("import", run, "--store", store.location, "--policy", "named")
    assert [found.policy for found, _ in stored(store)] == ["named", "named"]


@pytest.mark.parametrize("row", [{"model_patch": "+x"}, {"resolved": True}])
def test_an_unknown_format_that_looks_like_predictions_or_results_is_refused(tmp_path, store, swerm, row):
    write_files(tmp_path, {"run/rows.jsonl": lines([row | {"instance_id": "a__b-1", "turns": CHAT}])})
    done = swerm("import", tmp_path / "run", "--store", store.location)
    assert done.code == 1 and "patches or verdicts, but no trajectory" in done.err and "rows.jsonl" in done.err


def test_the_three_renderings_of_swe_smith_are_one_trajectory(tmp_path, store, swerm):
    call = {"function": {"name": "str_replace_editor", "arguments": '{"command": "view", "path": "/a.py"}'}}
    xml = "Look.\n<function=str_replace_editor>\n<parameter=command>view</parameter>\n<parameter=path>/a.py</parameter>\n</function>"
    turns = [
        {"content": "Look.", "tool_calls": [call]},
        {"content": xml},
        {"content": "Look.\n```\nstr_replace_editor view /a.py\n```"},
    ]
    turns.append({"content": xml.replace("a.py", "b.py")})
    rows = [
        ROW | {"traj_id": str(at), "resolved": True, "messages": [CHAT[1], {"role": "assistant"} | turn]}
        for at, turn in enumerate(turns)
    ]
    assert (
        "2 trajectories"
        in swerm("import", write_files(tmp_path / "r", {"x.jsonl": lines(rows)}), "--store", store.location).out
    )


def test_results_stay_with_their_run_and_no_verdict_is_not_a_negative(tmp_path, store, swerm):
    files = {}
    for cost, run in enumerate(["judged", "unjudged", "broken", "elsewhere"]):
        files |= {f"{run}/trajs/a__b-{n}.traj.json": mini(f"a__b-{n}", "+x" * bool(n), cost) for n in range(4)}
    files["judged/results/results.json"] = {"resolved": ["a__b-0", "A__B-1"], "error_ids": ["a__b-2"]}
    files["broken/report.json"] = {
        "resolved_ids": [],
        "unresolved_ids": [],
        "empty_patch_ids": ["a__b-0"],
        "error_ids": ["a__b-1"],
    }
    files["reports/elsewhere.json"] = {"resolved_ids": ["a__b-3"], "unresolved_ids": ["a__b-1"]}
    assert swerm("import", write_files(tmp_path / "runs", files), "--store", store.location).code == 0
    verdicts = {}
    for found, resolved in sorted(stored(store), key=lambda pair: pair[0].instance_id):
        verdicts.setdefault(found.run, []).append(resolved)
    assert verdicts == {
        "judged": [True, True, None, False],
        "unjudged": [None] * 4,
        "broken": [None] * 4,
        "elsewhere": [False, False, None, True],
    }


def test_a_results_file_that_could_mean_two_attempts_labels_neither(tmp_path, store, swerm):
    files = {f"{run}/x.traj.json": mini(NAME, cost=cost) for cost, run in enumerate("ab")} | {
        "r.json": {"resolved": [NAME]}
    }
    assert (
        "which run it judges" in swerm("import", write_files(tmp_path / "runs", files), "--store", store.location).err
    )
    swerm("import", tmp_path / "runs/a", "--results", tmp_path / "runs/r.json", "--store", store.location)
    assert {found.run: resolved for found, resolved in stored(store)} == {"a": True, "b": None}


@pytest.mark.parametrize(("folder", "resolved"), [("other-run/results", None), ("eval_results", True), (".", True)])
def test_a_run_never_takes_the_results_of_one_whose_trajectories_are_absent(tmp_path, store, swerm, folder, resolved):
    files = {f"mine/trajs/{NAME}.traj.json": mini(NAME), f"{folder}/results.json": {"resolved": [NAME]}}
    done = swerm("import", write_files(tmp_path / "runs", files), "--store", store.location)
    assert [label for _, label in stored(store)] == [resolved]
    assert ("which run it judges" in done.err) == (resolved is None)


def test_bad_input_is_refused_by_name_and_the_rest_is_imported(tmp_path, store, swerm):
    good = json.dumps(mini("a__b-1"))
    files = {
        "good.traj.json": good,
        "surrogate.traj.json": json.dumps(mini("a__b-2", "\ud800", float("nan"))),
        "cut.traj.json": good[:99],
        "huge.traj.json": mini("a__b-3", "x" * (65 << 20)),
        "deep.json": "[" * 100_000,
        "malformed.traj.json": MINI | {"messages": [7]},
        "rows.jsonl": f"{json.dumps(mini('a__b-4'))}\n{good[:50]}\n{json.dumps(mini('a__b-5'))}\n",
        "run.log": "no fault",
        "config.json": {"no": "fault"},
    }
    write_files(tmp_path, {"unknown.json": {"what": "is this"}})
    with tarfile.open(tmp_path / "evil.tar", "w") as tar, zipfile.ZipFile(tmp_path / "evil.zip", "w") as zipped:
        for name in ("../out.json", f"{tmp_path}/out.json", "in.traj.json"):
            entry, content = tarfile.TarInfo(name), json.dumps(mini("a__b-6")).encode()
            entry.size = len(content)
            tar.addfile(entry, io.BytesIO(content))
            zipped.writestr(name, content)
    paths = [
        write_files(tmp_path / "run", files),
        *(tmp_path / name for name in ("unknown.json", "evil.tar", "evil.zip")),
    ]
    done = swerm("import", *paths, "--store", store.location)
    refused = [line for line in done.err.splitlines() if line.startswith("Refused")]
    names = [
        "cut.traj",
        "huge.traj",
        "deep.json",
        "malformed",
        "rows.jsonl: line 2",
        "unknown.json",
        "evil.tar/..",
        "evil.zip/..",
    ]
    assert done.code == 1 and len(refused) == len(names) + 2
    assert all(any(name in line for line in refused) for name in names)
    assert sorted(found.instance_id for found, _ in stored(store)) == [f"a__b-{n}" for n in (1, 2, 4, 5, 6)]
    assert not (tmp_path / "out.json").exists()


def test_runs_and_tasks_stream_from_the_hub(hub, tmp_path, example):
    def parquet(rows):
        pq.write_table(pa.Table.from_pylist(rows), buffer := io.BytesIO())
        return {"data/train-00000-of-00001.parquet": buffer.getvalue()}

    pinned = hub.commit("some/runs", parquet([ROW | {"messages": json.dumps(CHAT), "traj_id": "t", "resolved": True}]))
    hub.commit("some/runs", {"README.md": b"emptied"})
    hub.commit(
        "some/tasks",
        parquet(
            [row | {"docker_image": str(example / row["docker_image"])} for row in read_rows(example / "tasks.jsonl")][
                :1
            ]
        ),
    )
    environment = hub.environment(tmp_path)
    done = servers.run(
        servers.SWERM, "import", f"some/runs:train@{pinned}", "some/absent", "--store", tmp_path / "s", env=environment
    )
    assert "1 new; 1 resolved" in done.out and "Refused some/absent" in done.err
    grade = ["grade", "--tasks", "some/tasks", "--predictions", "gold", "--sandbox", "local", "--out", tmp_path / "g"]
    assert "1 resolved" in servers.run(servers.SWERM, *grade, env=environment).out


@pytest.fixture(scope="module")
def real(data, tmp_path_factory):
    location = tmp_path_factory.mktemp("real")
    assert servers.run(servers.SWERM, "import", data / "trajectories/runs", "--store", location).code == 0
    return Store(location)


# The published failures that are no failures of the agent: the file has no end, `early_exit` or `exit_error`.
CUT_SHORT = {
    "lite_swe-agent-0.x_gpt-4_run1": """
        django__django-13158 django__django-13315 django__django-14672 django__django-14915 django__django-15789
        sphinx-doc__sphinx-7975 sympy__sympy-16281 sympy__sympy-21614
    """,
    "lite_swe-agent-0.x_gpt-4_run2": """
        django__django-14997 django__django-15347 django__django-16400 django__django-16910 django__django-17051
        pylint-dev__pylint-7080 scikit-learn__scikit-learn-12471 sphinx-doc__sphinx-7975 sympy__sympy-11897
        sympy__sympy-13031 sympy__sympy-15678 sympy__sympy-16988 sympy__sympy-18532
    """,
    "lite_swe-agent-0.x_gpt-4_run3": """
        django__django-13315 django__django-17087 psf__requests-863 scikit-learn__scikit-learn-13142
        scikit-learn__scikit-learn-14894 sphinx-doc__sphinx-7686 sphinx-doc__sphinx-7975 sphinx-doc__sphinx-8801
        sympy__sympy-15308 sympy__sympy-17655
    """,
    "verified_swe-agent-1.1_deepseek-v3.2": """
        pallets__flask-5014 psf__requests-5414 psf__requests-6028 pydata__xarray-2905 pytest-dev__pytest-7982
    """,
}


def test_the_real_runs_import_with_their_published_verdicts(data, real):
    rows = index.labelled(real, "run", "instance_id", "exit_status").select(
        "run", "instance_id", "resolved", "exit_status"
    )
    with (data / "trajectories/labels.csv").open() as file:
        expected = [
            (r["run"], r["instance_id"], {"1": True, "0": False}.get(r["resolved"]), r["exit_status"])
            for r in csv.DictReader(file)
        ]
    lost = {(run, name) for run, names in CUT_SHORT.items() for name in names.split()}
    assert {(run, name) for run, name, resolved, _ in expected if resolved is False} >= lost
    expected = [(run, name, None if (run, name) in lost else said, status) for run, name, said, status in expected]
    assert Counter(rows.rows()) == Counter(expected)


def test_no_metadata_of_a_real_file_reaches_a_prompt(unpacked, store, swerm):
    """R2E-Gym's rows carry the gold patch, the hidden tests, the harness's output and the policy's name."""
    path = unpacked("trajectories/formats") / "r2e-gym/glm46_swe_rebench_demo.jsonl"
    swerm("import", path, "--store", store.location)
    prompts = {found.instance_id: Renderer().render(found)[1]["content"] for found, _ in stored(store)}
    for row in read_rows(path):
        seen = (
            row["problem_statement"]
            + row["output_patch"]
            + "".join(s[k] for s in row["trajectory_steps"] for k in ("thought", "action", "observation"))
        )
        metadata = [
            row["ds"]["patch"],
            row["ds"]["test_patch"],
            row["test_output"],
            row["agent_args"]["llm_name"],
            row["exp_name"],
        ]
        unseen = [line for text in metadata for line in text.splitlines() if len(line) > 12 and line not in seen]
        assert len(unseen) > 20
        assert not [line for line in unseen if line in prompts[row["ds"]["instance_id"]]]


def test_every_real_sample_imports_or_is_no_trajectory(unpacked, store, swerm):
    done = swerm("import", unpacked("trajectories/formats"), "--store", store.location)
    assert done.code == 0 and "Import: 113 trajectories" in done.out
    assert re.search(r"does not say what the task was: \S+/goal.events.jsonl", done.err)
    assert all(found.task and found.messages for found, _ in stored(store))


def test_the_real_runs_build(real, tmp_path, swerm):
    from datasets import load_dataset
    from transformers import AutoTokenizer

    from tests.factories import SMOL

    assert (
        swerm(
            "build", "--store", real.location, "--tokenizer", SMOL, "--max-tokens", 32768, "--out", tmp_path / "d"
        ).code
        == 0
    )
    train, validation = load_dataset(str(tmp_path / "d"), cache_dir=tmp_path / "cache").values()
    assert 3 * sum(train["resolved"]) == 2 * len(train) and set(validation["resolved"]) == {True, False}
    assert not (set(train["repo"]) - {""}) & set(validation["repo"])
    assert not set(train["instance_id"]) & set(validation["instance_id"])
    tokenizer = AutoTokenizer.from_pretrained(SMOL)
    for row in [*train.take(30), *validation.filter(lambda row: row["shortened"]).to_list()[:5]]:
        assert (
            len(tokenizer.apply_chat_template(row["prompt"], add_generation_prompt=True)["input_ids"]) + 1
            == row["num_tokens"]
            <= 32768
        )


@pytest.mark.slow
@pytest.mark.parametrize("name", ["smol", "qwen"])
def test_lengths_equal_transformers_on_every_real_trajectory(real, name):
    from transformers import AutoTokenizer

    from swerm.prompt.tokens import Tokenizer
    from swerm.support.parallel import by_size
    from tests.factories import SMOL, qwen_vocabulary

    location = SMOL if name == "smol" else str(qwen_vocabulary() / "hf")
    ours, theirs = Tokenizer(location), AutoTokenizer.from_pretrained(location)
    for chats in by_size((ours.renderer.render(found) for found, _ in stored(real)), lambda _: 1, 32):
        assert [
            len(ids) + 1 for ids in theirs.apply_chat_template(chats, add_generation_prompt=True)["input_ids"]
        ] == list(map(ours.count, chats))


def test_a_data_set_on_the_hub_is_merged_from_its_pool(hub, tmp_path):
    published = Path(__file__).parents[1] / "format1/dataset"
    hub.commit("some/set", {name: (published / name).read_bytes() for name in hashes(published)})
    done = servers.run(servers.SWERM, "import", "some/set", "--store", tmp_path / "s", env=hub.environment(tmp_path))
    assert done.code == 0 and "Import: 32 trajectories, 32 new; 19 resolved" in done.out, done.err
    assert all(found.task and found.patch is not None for found, _ in stored(Store(tmp_path / "s")))
