"""R2E-Gym and DeepSWE."""

from pathlib import Path

from swerm.collectors.imports.formats.draft import Draft
from swerm.messages import conversation, decoded, dig, text
from swerm.records import Message, upstream_repo
from swerm.support.files import Row
from swerm.support.truth import parse_truth


def read(row: Row, path: Path) -> Draft:
    steps = decoded(row["trajectory_steps"])
    messages = [Message("user", text(row["problem_statement"]))]
    for step in steps:
        messages.append(Message("assistant", text([step.get("thought"), step.get("action")])))
        messages.append(Message("tool", text(step.get("observation"))))
    task = row.get("ds") or dig(row, "env_args", "ds")
    trajectory = conversation(
        messages,
        instance_id=dig(task, "instance_id") or row.get("docker_image"),
        repo=upstream_repo(text(dig(task, "repo"))) or text(dig(task, "repo_name")).lower(),
        patch=row.get("output_patch"),
        scaffold="r2e-gym",
        policy=dig(row, "agent_args", "llm_name"),
        finished=row.get("exit_reason") in ("agent", "max_step_limit", "agent_max_step_limit"),
        exit_status=row.get("exit_reason"),
    )
    return Draft(trajectory, parse_truth(row.get("reward")), str(steps and steps[0].get("llm_exec_time")))
