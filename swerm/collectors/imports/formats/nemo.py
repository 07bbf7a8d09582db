"""NeMo Gym rollouts, which hold items of OpenAI's Responses API."""

from pathlib import Path

from swerm.collectors.imports.formats.draft import Draft
from swerm.messages import conversation, dig, from_items, text
from swerm.support.files import Row
from swerm.support.truth import parse_truth


def read(row: Row, path: Path) -> Draft:
    request, response = row["responses_create_params"], row["response"]
    given = request.get("input") or text(dig(request, "metadata", "problem_statement"))
    given = [{"role": "user", "content": given}] if isinstance(given, str) else given
    trajectory = conversation(
        from_items([*given, *response["output"]]),
        instance_id=row.get("instance_id") or dig(request, "metadata", "instance_id"),
        patch=row.get("model_patch", dig(row, "metadata", "model_patch")),
        scaffold=dig(row, "agent_ref", "name"),
        policy=response.get("model"),
        finished=not row["agent_timed_out"] if "agent_timed_out" in row else None,
    )
    # A masked sample is one whose run or evaluation broke.
    resolved = None if row.get("mask_sample") else parse_truth(row.get("reward"))
    return Draft(trajectory, resolved, f"{response.get('id')} {response.get('created_at')}")
