"""Small runs for the tests of importing, and ways to look at a store."""

from dataclasses import replace

from swerm.collectors.imports.importer import import_into
from swerm.recipe import Import
from swerm.records import Trajectory
from swerm.store import Store, index
from tests.collectors.samples import lines

SUBMITTED = {"exit_status": "submitted"}


def stored(store):
    labels = dict(index.labelled(store).select("digest", "resolved").rows())
    return [(found, labels[found.digest]) for found in store.find(Trajectory, "digest", labels)]


def by_task(store):
    """The patch and the label of each task's one row."""
    rows = stored(store)
    assert len({found.instance_id for found, _ in rows}) == len(rows)
    return {found.instance_id: (found.patch, resolved) for found, resolved in rows}


def contents(store):
    """The rows that count and their labels, without what tells how they came about."""
    return {
        (replace(found, revision=0, reader=0, masking=0, suspect=None, digest=found.digest.partition("-")[0]), resolved)
        for found, resolved in stored(store)
    }


def imported(store, *paths, **options):
    store = store if isinstance(store, Store) else Store(store, create=True)
    return import_into(store, list(map(str, paths)), Import(path=str(paths[0]), **options), workers=1)


def talk(*commands, task="Round the total."):
    history = [{"role": "user", "content": task}]
    for command in commands:
        history += [{"role": "assistant", "content": command}, {"role": "user", "content": f"ran {command}"}]
    return history


def traj(*commands, **info):
    """A file of SWE-agent's."""
    return {"history": talk(*commands), "trajectory": [], "info": info | {"model_stats": {"api_calls": len(commands)}}}


def predictions(patches):
    return lines({"instance_id": name, "model_patch": patch} for name, patch in patches.items())


def claude(role, content, session="s", **fields):
    """A line of Claude Code's."""
    message = {"role": role, "content": content, "model": fields.pop("model", "m" if role == "assistant" else None)}
    return {"type": role, "sessionId": session, "message": message, **fields}


def claude_step(command, **fields):
    return [
        claude("assistant", [{"type": "tool_use", "name": "Bash", "input": {"command": command}}], **fields),
        claude("user", [{"type": "tool_result", "content": f"ran {command}"}], **fields),
    ]


def atif(*commands, session="s"):
    steps = [{"source": "agent", "message": f"I run {command}"} for command in commands]
    steps.insert(0, {"source": "user", "message": "Round the total."})
    return {
        "schema_version": "ATIF-v1.6",
        "session_id": session,
        "agent": {"name": "a", "model_name": "m"},
        "steps": steps,
    }


def harbor_result(task, reward, failure=None):
    ending = {"exception_info": failure and {"exception_type": failure}}
    return {"task_name": task, "verifier_result": {"rewards": {"reward": reward}}} | ending


def openhands_events(command, exit_code, time="noon"):
    return [
        {"timestamp": time, "source": "user", "action": "message", "args": {"content": "Round the total."}},
        {"source": "agent", "action": "run", "args": {"command": command}},
        {"source": "agent", "observation": "run", "content": "", "extras": {"exit_code": exit_code}},
    ]
