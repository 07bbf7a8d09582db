import json
import random
import subprocess
from dataclasses import replace

import polars as pl
import pytest

from benchmarks.common import write_jsonl
from swerm.collectors.tasks import select_tasks
from swerm.errors import UserError
from swerm.mixers.held_out import EXCLUDED, IN_HELD_OUT_SPLIT, SAME_ISSUE, NamedTask
from swerm.mixers.issues import find_issues
from swerm.mixers.mix import split_store
from swerm.recipe import Mix, Recipe, load_recipe
from swerm.records import Trajectory
from swerm.stages.held_out import check_split
from swerm.store import Store
from swerm.store.manifest import load_manifest
from tests.factories import fill, pool, trajectory
from tests.recipes import write_recipe
from tests.testbed import jsonl

RULES = "\n".join(f"Rule {number}. Keep to the usual way of working, part {number}." for number in range(40))
TEMPLATES = [
    "{}",
    "Solve this issue in the repository in the current directory.\n\n<issue>\n{}\n</issue>",
    "<pr_description>\nConsider the following PR description:\n{}\n</pr_description>\n" + RULES,
    "Here's the issue text:\nISSUE:\n{}\n\nINSTRUCTIONS:\n" + RULES,
    "<uploaded_files>\n/workspace/x\n</uploaded_files>\n<issue_description>\n{}\n</issue_description>\nGo on.",
]
UNKNOWN = "You are the engineer on duty tonight, and this ticket came in: {}\n\n" + RULES


def issue(seed):
    chance = random.Random(seed)
    words = ["parser", "cache", "crashes", "drops", "the", "last", "row", "when", "empty", "header", "twice", "index"]
    return "\n".join(" ".join(chance.choices(words, k=9)).capitalize() + "." for _ in range(4))


def attempts(name, text, labelled=True, **fields):
    """Of both labels, policies and sources, so that any arm could take them."""
    kinds = [{"policy": policy, "source": source} for policy in ("strong", "weak") for source in ("gym", "smith")]
    return [
        (trajectory(name, attempt=f"{text}{n}{resolved}", task=text, **kind | fields), resolved if labelled else None)
        for n, kind in enumerate(kinds)
        for resolved in (True, False)
    ]


def background():
    """Ordinary rows, each task with an issue of its own, in every template."""
    templates = [*TEMPLATES, UNKNOWN]
    pairs = []
    for found, resolved in pool(repos=16):
        template = random.Random(found.instance_id).choice(templates)
        pairs.append((replace(found, task=template.format(issue(found.instance_id))), resolved))
    return pairs


HOLDS = ["test run", "unlabelled test run", "test source", "exclude", "validation", "unlabelled validation"]


@pytest.mark.parametrize("seed", range(3))
def test_a_held_out_issue_is_in_no_training_row_by_any_road(store, toy, tmp_path, swerm, seed):
    chance = random.Random(seed)
    pairs, twins, tasks = background(), [], {"test source": [], "exclude": []}
    validation = ["owner/repo0"]
    for number, hold in enumerate(HOLDS):
        name, repo, text = f"held__lib{number}-7", f"held/lib{number}", issue(f"{seed} {hold}")
        if hold in tasks:
            tasks[hold].append({"instance_id": name, "repo": repo, "problem_statement": text})
        else:
            worded = chance.choice(TEMPLATES).format(text)
            pairs += attempts(name, worded, "unlabelled" not in hold, held_out="test" in hold)
            validation += [repo] if "validation" in hold else []
        # The same task under each spelling of its id, with a text that does not give it away.
        for spelling in (name, name.upper(), f"{name}_3", f"held_1776_lib{number}-7"):
            twins += attempts(spelling, f"see {spelling[:4]}", repo="elsewhere/mirror")
        # The same issue under other ids.
        for other, template in enumerate([*TEMPLATES, UNKNOWN]):
            worded = chance.choice([text, text.replace("\n", "\r\n"), text.upper(), f"  {text}\n\n"])
            own_repo = chance.choice(["", "fork/copy"])
            twins += attempts(f"row-{number}-{other}", template.format(worded), repo=own_repo)
        if hold != "exclude":
            twins += attempts(f"lib{number}_final:abc", issue(f"bare {number}"), repo=f"lib{number}")
    fill(store, pairs + twins)
    source = {"name": "bench", "tasks": write_jsonl(tmp_path / "test.jsonl", tasks["test source"]), "split": "test"}
    mix = {"tokenizer": toy / "moe", "validation_repos": validation, "ratio": "natural", "pool": True}
    mix["exclude"] = [write_jsonl(tmp_path / "exclude.jsonl", tasks["exclude"])]
    recipe = write_recipe(tmp_path, sources=[source], mix=mix, ablate={"sizes": [30], "on_policy": "weak"})
    assert swerm("build", recipe).code == 0 and swerm("ablate", recipe).code == 0
    built = load_manifest(tmp_path / "dataset/default/manifest.json")
    arms = [load_manifest(path) for path in (tmp_path / "ablations").glob("*.json")]
    assert len(arms) == 13
    held_out = {found.digest for found, _ in twins + pairs[len(background()) :]}
    for manifest in (built, *arms):
        assert not held_out & {pin.digest for pin in manifest.splits["train"]}, manifest.name
    assert all(built.drops[reason] for reason in (IN_HELD_OUT_SPLIT, SAME_ISSUE, EXCLUDED))
    assert sum(built.drops.values()) + sum(map(len, built.splits.values())) == len(pairs + twins)
    # Nothing else is lost.
    alone, _, _ = split_store(fill(Store(tmp_path / "alone", create=True), background()), load_recipe(recipe), [])
    solved = alone.filter(pl.col("resolved").any().over("task"), split="train")
    assert {pin.digest for pin in built.splits["train"]} == set(solved["digest"])


@pytest.mark.parametrize("hold", ["unlabelled test run", "test source"])
def test_the_pool_carries_what_only_the_store_or_the_recipe_held_out(store, toy, tmp_path, swerm, hold):
    twins = attempts("held__lib-7", "see the ticket") + attempts("fork__copy-1", TEMPLATES[2].format(issue("held")))
    fill(store, background() + twins)
    sources = []
    if hold == "test source":
        tasks = write_jsonl(tmp_path / "t.jsonl", [{"instance_id": "held__lib-7", "problem_statement": issue("held")}])
        sources = [{"name": "bench", "tasks": tasks, "split": "test"}]
    else:
        fill(store, attempts("held__lib-7", issue("held"), labelled=False, held_out=True))
    assert swerm("build", write_recipe(tmp_path, sources=sources, mix={"tokenizer": toy / "moe"}), "--pool").code == 0
    rows, _, _ = split_store(Store(tmp_path / "dataset"), Recipe(), [])
    assert set(rows.filter(split="test")["digest"]) == {found.digest for found, _ in twins}


def barred(store, pairs, named=(), **mix):
    rows, _, _ = split_store(fill(store, pairs), Recipe(mix=Mix(validation_repos=("owner/repo0",), **mix)), named)
    return set(rows.filter(pl.col("barred").is_not_null(), split="train")["instance_id"])


@pytest.mark.parametrize("template", [*TEMPLATES, UNKNOWN], ids=range(6))
def test_an_empty_issue_or_a_shared_template_matches_nothing(store, template):
    pairs = [(replace(found, task=template.format(issue(found.instance_id))), label) for found, label in pool()]
    pairs += attempts("held__lib-1", template.format(""), held_out=True) + attempts("own__lib2-1", template.format(""))
    assert barred(store, pairs) == set()


def test_a_template_of_only_two_tasks_does_not_match_them(store):
    held = attempts("held__lib-1", UNKNOWN.format("Sums overflow on big input"), held_out=True)
    other = attempts("own__lib2-1", UNKNOWN.format("Dates lose their time zone"))
    assert barred(store, pool() + held + other) == set()


@pytest.mark.parametrize("hold", ["test source", "exclude", "test run"])
def test_many_attempts_with_texts_and_ids_of_their_own_do_not_make_an_issue_a_template(store, hold):
    text = issue("held")
    texts = {f"task-{n}": f"You are in /runs/{n}/checkout.\n{text}\nGo on and mend it." for n in range(16)}
    texts |= {"task-plain": text, "task-json": json.dumps({"problem": text})}
    pairs = [pair for name, worded in texts.items() for pair in attempts(name, worded)]
    named = [NamedTask("held__lib-1", "held/lib", text, hold == "test source")]
    if hold == "test run":
        pairs, named = pairs + attempts("held__lib-1", TEMPLATES[1].format(text), held_out=True), []
    assert barred(store, background() + pairs, named) == set(texts)


def test_a_statement_that_is_a_scaffolds_template_matches_nothing(store):
    pairs = [(replace(found, task=UNKNOWN.format(issue(found.instance_id))), label) for found, label in pool(repos=16)]
    assert barred(store, pairs, [NamedTask("held__lib-1", "held/lib", RULES, True)]) == set()


def test_an_id_that_names_one_attempt_is_its_tasks(store):
    same = {"held_s_lib-7", "held__lib-7__Xy3aB9k", "held__lib-7-run2", "held__lib-7_attempt_1"}
    others = {"held__lib-70", "held__lib-7-2"}
    pairs = [pair for name in same | others for pair in attempts(name, "see it", repo="elsewhere/mirror")]
    assert barred(store, pool() + pairs + attempts("held__lib-7", "see it", held_out=True)) == same


def test_one_sentence_for_every_task_is_no_issue(store):
    pairs = [(replace(found, task="Solve the issue in ISSUE.md, please."), label) for found, label in pool(repos=4)]
    assert barred(store, pairs) == set()


def test_a_benchmark_of_ids_alone_takes_its_texts_from_the_store(store, toy, tmp_path, swerm):
    fill(store, background() + attempts("held__lib-7", issue("held")) + attempts("fork__copy-1", issue("held")))
    exclude = [write_jsonl(tmp_path / "ids.jsonl", [{"instance_id": "held__lib-7"}])]
    mix = {"tokenizer": toy / "moe", "exclude": exclude, "validation_repos": ["repo0"]}
    assert f"16 {EXCLUDED}" in swerm("build", write_recipe(tmp_path, mix=mix)).out


def test_a_bare_name_that_two_owners_share_is_held_out_with_either(store):
    pairs = (
        attempts("one__lib-1", "a", held_out=True) + attempts("two__lib-1", "b") + attempts("r2e-1", "c", repo="lib")
    )
    assert barred(store, pool() + pairs) == {"r2e-1"}


def test_attempts_with_ids_of_their_own_are_split_by_their_issue(store):
    pairs = [
        (trajectory(f"row-{task}-{n}", task=issue(task), attempt=str(n)), n % 2 == 0)
        for task in range(40)
        for n in range(20)
    ]
    rows, _, _ = split_store(fill(store, pairs), Recipe(), [])
    by_issue = rows.group_by(pl.col("instance_id").str.extract(r"row-(\d+)")).agg(pl.col("split").n_unique())
    assert by_issue["split"].max() == 1 and rows.filter(split="train")["barred"].is_null().all()


def test_a_test_source_with_a_limit_holds_out_what_it_selects(store, example, toy, tmp_path, swerm):
    tasks = jsonl(example / "tasks.jsonl")
    fill(store, background() + [pair for task in tasks for pair in attempts(task["instance_id"], "see it")])
    source = {"name": "bench", "tasks": example / "tasks.jsonl", "split": "test", "limit": 2}
    recipe = write_recipe(tmp_path, sources=[source], mix={"tokenizer": toy / "moe"})
    assert swerm("build", recipe).code == 0
    tested = set(pl.read_parquet(tmp_path / "dataset/default/test-*.parquet")["instance_id"])
    assert tested == {task.instance_id for _, task in select_tasks(load_recipe(recipe))} and len(tested) == 2


@pytest.mark.parametrize("share", [0, 0.999])
def test_a_split_that_must_fail_is_known_before_any_rollout(example, tmp_path, share):
    def check(repos=(), **sections):
        source = {"name": "s", "tasks": example / "tasks.jsonl", "repos": list(repos)}
        policies = [{"name": "p", "model": "m"}]
        recipe = load_recipe(write_recipe(tmp_path, sources=[source], policies=policies, **sections))
        check_split(recipe, select_tasks(recipe))

    one = [jsonl(example / "tasks.jsonl")[0]["repo"]]
    with pytest.raises(UserError, match="the build would fail"):
        check(one, mix={"validation_share": share})
    with pytest.raises(UserError, match="nothing to train on"):
        check(mix={"exclude": [example / "tasks.jsonl"]})
    check()
    check(one, imports=[{"path": tmp_path}])
    assert not (tmp_path / "store").exists()
    fill(Store(tmp_path / "store", create=True), pool())
    check(one)


@pytest.mark.slow
def test_real_runs_match_across_scaffolds_and_never_across_tasks(data, swerm, tmp_path):
    assert swerm("import", data / "trajectories/runs", "--store", tmp_path / "store").code == 0
    rows = Store(tmp_path / "store").columns(Trajectory, "digest", "instance_id", "repo", "task")
    lines = subprocess.check_output(["zstd", "-dc", *data.glob("tasks/rows/swe-[bgr]*.zst")]).splitlines()
    stated = [
        (f"n{n}", r["instance_id"], r["repo"], r["problem_statement"]) for n, r in enumerate(map(json.loads, lines))
    ]
    rows = pl.concat([rows, pl.DataFrame(stated, rows.columns, orient="row")])
    ids = rows.select("digest", "repo", task=pl.col("instance_id").str.to_lowercase())
    issues = find_issues(ids, [rows.select("digest", "task")])
    found = ids.join(issues.of_row, "digest").select("task", "issue").unique()
    assert found["task"].n_unique() == ids["task"].n_unique()
    pairs = set()
    for (task,), own in found.group_by("task"):
        same = issues.with_other_wordings(own["issue"][:1])
        assert set(own["issue"]) <= set(same), task
        pairs |= {frozenset([task, other]) for other in found.filter(pl.col("issue").is_in(same.implode()))["task"]}
    # The first two tasks state the same issue, and jackson-core-894 quotes all of 891's.
    assert {pair for pair in pairs if len(pair) == 2} == {
        frozenset(["getmoto__moto-5513", "getmoto__moto-5515"]),
        frozenset(["fasterxml__jackson-core-891", "fasterxml__jackson-core-894"]),
    }
