"""Runs in the sandbox: OpenHands' default agent, without its browser, on the task in $SWERM_TASK_FILE.

Usage: run_openhands.py tools|text MOST_SILENT_REPLIES
"""

import json
import os
import sys
from pathlib import Path
from typing import Any

# The gateway limits the steps, so OpenHands' own limit must never be reached first.
UNLIMITED = 2**31
GO_ON = "Please continue with the task, using your tools. When it is done, call the `finish` tool."


def take_settings() -> dict[str, str]:
    """Takes our variables out of the environment, which the agent's terminal inherits."""
    names = ("SWERM_GATEWAY", "SWERM_TOKEN", "SWERM_TASK_FILE", "SWERM_REPORT_FILE")
    return {name: os.environ.pop(name) for name in names}


def open_conversation(settings: dict[str, str], in_text: bool) -> Any:
    os.environ.update(LITELLM_LOCAL_MODEL_COST_MAP="True", OPENHANDS_SUPPRESS_BANNER="1")
    from openhands.sdk import LLM, Conversation
    from openhands.tools.preset.default import get_default_agent

    llm = LLM(
        model="openai/policy",
        base_url=settings["SWERM_GATEWAY"],
        api_key=settings["SWERM_TOKEN"],
        native_tool_calling=not in_text,
        num_retries=0,
        timeout=7 * 24 * 3600,  # The gateway may be waiting out an outage.
    )
    agent = get_default_agent(llm, cli_mode=True)
    return Conversation(agent, workspace=str(Path.cwd()), max_iteration_per_run=UNLIMITED, visualizer=None)


def actions_in(conversation: Any) -> list[Any]:
    return [event for event in conversation.state.events if event.kind == "ActionEvent"]


def work(conversation: Any, task: str, most_silent_replies: int) -> str:
    """Returns the exit status. OpenHands stops to wait for its user after a reply with no action, so we answer it."""
    conversation.send_message(task)
    silent_replies = 0
    while True:
        actions_before = len(actions_in(conversation))
        conversation.run()
        status = str(conversation.state.execution_status.value)
        actions = actions_in(conversation)[actions_before:]
        if status != "finished" or any(action.tool_name == "finish" for action in actions):
            return status
        silent_replies = 1 if actions else silent_replies + 1
        if silent_replies == most_silent_replies:
            return "no_action"
        conversation.send_message(GO_ON)


def main() -> None:
    settings = take_settings()
    conversation = open_conversation(settings, in_text=sys.argv[1] == "text")
    try:
        status = work(conversation, Path(settings["SWERM_TASK_FILE"]).read_bytes().decode(), int(sys.argv[2]))
        replies = [action.llm_response_id for action in actions_in(conversation)]
        Path(settings["SWERM_REPORT_FILE"]).write_text(json.dumps({"exit_status": status, "replies": replies}))
    finally:
        conversation.close()


if __name__ == "__main__":
    main()
    os._exit(0)  # Unloading its modules would take Python another second.
