"""Runs in the sandbox: SWE-agent, with a local shell, on the task in $SWERM_TASK_FILE.

Usage: run_swe_agent.py CHECKOUT SCRATCH_FOLDER    The checkout holds the agent's settings, as agent.json.
"""

import json
import os
import sys
from pathlib import Path
from typing import Any

TASK_ID = "task"


def run(checkout: Path, scratch: Path) -> Any:
    """Returns SWE-agent's log."""
    model = {
        "name": "openai/policy",
        "api_base": os.environ.pop("SWERM_GATEWAY"),
        "api_key": os.environ.pop("SWERM_TOKEN"),
        # The gateway keeps the limits, and may be waiting out an outage.
        "per_instance_cost_limit": 0,
        "max_input_tokens": 0,
        "retry": {"retries": 1},
        "completion_kwargs": {"timeout": 7 * 24 * 3600},
    }
    task = Path(os.environ.pop("SWERM_TASK_FILE")).read_bytes().decode()
    os.environ.update(LITELLM_LOCAL_MODEL_COST_MAP="True", SWE_AGENT_TRAJECTORY_DIR=str(scratch))
    # SWE-agent's tools run in the task's Python, and try to pip install into it.
    os.environ.setdefault("PIP_RETRIES", "0")
    repository = {"type": "preexisting", "repo_name": str(Path.cwd()).lstrip("/"), "reset": False}
    os.chdir(scratch)  # SWE-agent would load a .env file from the repository.
    sys.path.insert(0, str(checkout))
    from sweagent.run.run_single import RunSingle, RunSingleConfig

    config = RunSingleConfig(
        agent=json.loads((checkout / "agent.json").read_text()) | {"model": model},
        env={"deployment": {"type": "local"}, "repo": repository},
        problem_statement={"type": "text", "id": TASK_ID, "text": task},
        output_dir=scratch,
    )
    RunSingle.from_config(config).run()
    return json.loads((scratch / TASK_ID / f"{TASK_ID}.traj").read_text())


def name_of(reply: dict[str, Any]) -> str:
    calls = reply.get("tool_calls")
    return str(calls[0]["id"] if calls else reply["content"].strip())


def main() -> None:
    report = Path(os.environ.pop("SWERM_REPORT_FILE"))
    log = run(Path(sys.argv[1]), Path(sys.argv[2]))
    status = log["info"].get("exit_status") or "no exit status"
    replies = [entry for entry in log["history"] if entry["role"] == "assistant" and not entry.get("is_demo")]
    if status != "submitted":  # SWE-agent wrote the last one itself, to say why it stopped.
        del replies[-1:]
    report.write_text(json.dumps({"exit_status": status, "replies": [name_of(reply) for reply in replies]}))


if __name__ == "__main__":
    main()
    os._exit(0)  # Unloading its modules would take Python another second.
