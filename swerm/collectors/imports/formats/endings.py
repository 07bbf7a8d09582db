"""Tells from a scaffold's exit status whether the agent had its chance."""

import re

NO_END = "it was stopped, or is still running"
BROKEN_OFF = "its provider, its sandbox or its user ended it"

# Errors are without number, so the endings that are the agent's own doing are the ones listed.
_OWN_ENDINGS = [
    # It finished or gave up.
    r"^(submit(ted)?|agent|finish(ed)?|completed?|success|done|stop|end_turn)$",
    r"exit_(forfeit|command)\b",
    # It reached its limit on steps or cost.
    r"^limitsexceeded|step.?limit|exit_cost|cost.?limit",
    r"max(imum)?.?(iteration|turn|step|budget|session.?turns)",
    # It reached its limit on time, or its own commands hung.
    r"^timeexceeded|agent.?timeout|traj_time_limit|exit_total_execution_time|exit_command_timeout",
    # It filled its context.
    r"exit_context|^token_limit|context.?(window|length)|output.?length|prompt is too long",
    # It looped, or could not write an action.
    r"stuck|exit_format|format.?error|llm_parse_error",
]
_OWN_ENDING = re.compile("|".join(_OWN_ENDINGS), re.I)
# A gateway's budget and a whole run's are worded like the agent's own, but other attempts spent them.
_SHARED_LIMIT = re.compile(r"budget.?(has been )?exceeded|exceeded.?budget|(total|global).?cost", re.I)


def why_cut_short(exit_status: str) -> str:
    """Empty if the agent had its chance, or if the format records no status."""
    is_own = _OWN_ENDING.search(exit_status) and not _SHARED_LIMIT.search(exit_status)
    return BROKEN_OFF if exit_status and not is_own else ""
