"""One small file of each format. LEAK stands in every field that must not reach a prompt."""

import json

LEAK = "LEAK"
NAME = "owner__repo-1"
ROW = {"instance_id": NAME, "patch": LEAK, "test_patch": LEAK, "FAIL_TO_PASS": [LEAK], "hints_text": LEAK}
CALL = {"id": "1", "type": "function", "function": {"name": "bash", "arguments": '{"command": "ACTION"}'}}
CHAT = [
    {"role": "system", "content": LEAK},
    {"role": "user", "content": [{"type": "text", "text": "TASK"}]},
    {"role": "assistant", "content": None, "tool_calls": [CALL], "extra": {"response": {"model": LEAK}}},
    {"role": "tool", "content": "SEEN", "extra": {"raw_output": LEAK}},
]
RESPONSE = {"model": LEAK, "choices": [{"message": {"role": "assistant", "content": "done", "tool_calls": [CALL]}}]}
EVENTS = [
    {"action": "system", "args": {"content": LEAK}},
    {"source": "user", "action": "message", "args": {"content": "TASK"}},
    {"source": "user", "action": "recall", "args": {"query": LEAK}},
    {
        "source": "agent",
        "action": "run",
        "args": {"thought": ""},
        "tool_call_metadata": {"tool_call_id": "1", "model_response": RESPONSE},
    },
    {"source": "agent", "observation": "run", "content": "SEEN", "llm_metrics": LEAK},
]
SDK_EVENTS = [
    {"kind": "SystemPromptEvent", "source": "agent", "system_prompt": {"text": LEAK}},
    {"kind": "MessageEvent", "source": "user", "llm_message": CHAT[1]},
    {"kind": "ActionEvent", "source": "agent", "thought": [], "tool_call": CALL["function"], "critic_result": LEAK},
    {"kind": "ObservationEvent", "source": "environment", "observation": {"content": [{"text": "SEEN"}]}},
    {"kind": "ConversationStateUpdateEvent", "source": "environment", "value": LEAK},
]
OPENHANDS = {
    "instance_id": NAME,
    "instruction": "TASK",
    "instance": ROW,
    "metadata": {"llm_config": {"model": LEAK, "api_key": LEAK}},
    "test_result": {"git_patch": "PATCH", "test_output": LEAK},
    "report": {"resolved": True, "note": LEAK},
    "error": LEAK,
}
ATIF = {
    "schema_version": "ATIF-v1.6",
    "agent": {"name": LEAK, "model_name": LEAK},
    "steps": [
        {"source": "system", "message": LEAK},
        {"source": "user", "message": "TASK"},
        {"source": "agent", "message": LEAK, "is_copied_context": True},
        {
            "source": "agent",
            "model_name": LEAK,
            "tool_calls": [{"function_name": "bash", "arguments": {"command": "ACTION"}}],
            "observation": {"results": [{"content": "SEEN"}]},
        },
    ],
}
ITEMS = [
    {"type": "message", "role": "developer", "content": [{"text": LEAK}]},
    {"type": "message", "role": "user", "content": [{"type": "input_text", "text": "TASK"}]},
    {"type": "reasoning", "summary": [], "encrypted_content": LEAK},
    {"type": "function_call", "name": "bash", "arguments": "ACTION"},
    {"type": "function_call_output", "output": "SEEN"},
]
BLOCKS = [
    {"role": "user", "content": "TASK"},
    {"role": "assistant", "model": LEAK, "content": [{"type": "thinking", "thinking": "", "signature": LEAK}]},
    {"role": "assistant", "content": [{"type": "tool_use", "name": "bash", "input": {"command": "ACTION"}}]},
    {"role": "user", "content": [{"type": "tool_result", "content": "SEEN"}]},
]
SWE_AGENT = {
    "history": [{"role": "user", "content": LEAK, "is_demo": True}, *CHAT],
    "trajectory": [{"query": LEAK}],
    "info": {"submission": "PATCH", "exit_status": LEAK, "edited_files30": LEAK},
    "replay_config": json.dumps({"agent": {"model": {"name": LEAK}}, "problem_statement": ROW}),
}
MINI = {
    "trajectory_format": "mini-swe-agent-1.1",
    "instance_id": NAME,
    "messages": [*CHAT, {"role": "exit", "content": LEAK}],
    "info": {"submission": "PATCH", "exit_status": "Submitted", "config": {"model": {"model_name": LEAK}}},
}
NEBIUS = [{"role": "system", "system_prompt": LEAK, "text": None}]
NEBIUS += [{"role": role, "text": text} for role, text in (("user", "TASK"), ("ai", "ACTION"), ("user", "SEEN"))]
JUDGED = "=== INTERACTION LOG ===\n<pr_description>TASK</pr_description> ACTION SEEN\n=== END INTERACTION ==="
CODEX_EXEC = [
    {"type": "thread.started", "thread_id": LEAK},
    {"type": "turn.started"},
    {"type": "item.started", "item": {"type": "command_execution", "command": LEAK}},
    {
        "type": "item.completed",
        "item": {
            "id": LEAK,
            "type": "command_execution",
            "command": "ACTION",
            "aggregated_output": "SEEN",
            "exit_code": 3,
        },
    },
    {"type": "item.completed", "item": {"id": LEAK, "type": "file_change", "changes": [{"path": "a", "kind": "add"}]}},
    {"type": "turn.completed", "usage": {"input_tokens": 1}},
]
GEMINI = {"sessionId": LEAK, "projectHash": LEAK}
ANSWER = {"functionResponse": {"id": LEAK, "name": "bash", "response": {"output": "SEEN"}}}
GEMINI_MESSAGES = [
    {"id": "1", "type": "user", "content": [{"text": "TASK"}]},
    {
        "id": "2",
        "type": "gemini",
        "model": LEAK,
        "content": "",
        "toolCalls": [{"name": "bash", "args": {"command": "ACTION"}, "result": [ANSWER], "resultDisplay": LEAK}],
    },
    {"id": "3", "type": "info", "content": LEAK},
]
QWEN = [
    {"sessionId": LEAK, "cwd": LEAK, "type": kind, "model": LEAK, "message": {"parts": [part]}}
    for kind, part in [
        ("user", {"text": "TASK"}),
        ("system", {"text": LEAK}),
        ("assistant", {"functionCall": {"id": LEAK, "name": "bash", "args": {"command": "ACTION"}}}),
        ("tool_result", ANSWER),
    ]
]
CURSOR = [{"role": turn["role"], "message": {"content": turn["content"]}} for turn in BLOCKS]
CURSOR += [{"type": "turn_ended", "status": "success"}]
INIT = {"type": "system", "subtype": "init", "session_id": LEAK, "model": LEAK, "cwd": LEAK}
RESULT = {"type": "result", "subtype": "success", "result": LEAK}
SHELL = {"shellToolCall": {"args": {"command": "ACTION"}, "result": {"success": {"stdout": "SEEN", "exitCode": 0}}}}
CURSOR_STREAM = [
    INIT,
    {"type": "user", "message": BLOCKS[0]},
    {"type": "tool_call", "subtype": "completed", "tool_call": SHELL | {"toolCallId": LEAK}},
    RESULT,
]
CLAUDE_STREAM = [INIT | {"tools": [LEAK]}, *({"type": turn["role"], "message": turn} for turn in BLOCKS), RESULT]
GEMINI_STREAM = [
    {"type": "init", "session_id": LEAK, "model": LEAK},
    *({"type": "message", "role": "user", "content": piece} for piece in ("TA", "SK")),
    {"type": "tool_use", "tool_name": "bash", "tool_id": LEAK, "parameters": {"command": "ACTION"}},
    {"type": "tool_result", "tool_id": LEAK, "output": "SEEN"},
    {"type": "result", "status": "success"},
]
TRIAL = {"task_id": "t", "instruction": "TASK", "is_resolved": True, "failure_mode": "unset"}


def lines(rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


# By format: the files, the patch, and the verdict.
SAMPLES = {
    "swe-agent": ({f"{NAME}.traj": SWE_AGENT}, "PATCH", None),
    "mini": ({"x.traj.json": MINI}, "PATCH", None),
    "bare list": ({"x.traj.json": CHAT}, None, None),
    "openhands": ({"output.jsonl": OPENHANDS | {"history": EVENTS}}, "PATCH", True),
    "openhands events": ({"x.json": EVENTS}, None, None),
    "sdk": ({"output.jsonl": OPENHANDS | {"history": SDK_EVENTS}}, "PATCH", True),
    "sdk folder": ({f"c/event-{at:05}-x.json": event for at, event in enumerate(SDK_EVENTS)}, None, None),
    "model calls": (
        {
            f"{NAME}/m-1700000001.5.json": {
                "messages": [{"role": "user", "content": LEAK}],
                "response": RESPONSE,
                "kwargs": {},
            },
            f"{NAME}/m-1700000002.5.json": {
                "messages": [LEAK],
                "fncall_messages": CHAT,
                "response": RESPONSE,
                "kwargs": LEAK,
            },
            "preds.json": {NAME: {"model_patch": "PATCH"}},
            "output.swebench_eval.md": f"## Resolved Instances\n- [{NAME}](x)\n## Unresolved Instances\n",
        },
        "PATCH",
        True,
    ),
    "harbor trial": (
        {
            "t/agent/trajectory.json": ATIF,
            "t/result.json": {"task_name": "t", "verifier_result": {"rewards": {"reward": 0.0}, "stdout": LEAK}},
        },
        None,
        False,
    ),
    "wrapped atif": ({"x.json": {"task_name": "t", "reward": 1, "trial_name": LEAK, "trajectory": ATIF}}, None, True),
    "r2e": (
        {
            "x.jsonl": {
                "trajectory_steps": [{"thought": "", "action": "ACTION", "observation": "SEEN", "info": LEAK}],
                "problem_statement": "TASK",
                "ds": ROW,
                "env_args": {"ds": ROW},
                "agent_args": {"llm_name": LEAK, "system_prompt": LEAK},
                "output_patch": "PATCH",
                "reward": 0.0,
                **dict.fromkeys(
                    ["test_output", "regression_test_output", "custom_test_outputs", "verifier_prob"], LEAK
                ),
            }
        },
        "PATCH",
        False,
    ),
    "nebius swe-agent": (
        {
            "x.json": [
                ROW
                | {
                    "trajectory": NEBIUS,
                    "target": True,
                    "generated_patch": "PATCH",
                    "eval_logs": LEAK,
                    "model_name": LEAK,
                }
            ]
        },
        "PATCH",
        True,
    ),
    "nebius rebench": (
        {
            "x.jsonl": ROW
            | {
                "trajectory": CHAT,
                "trajectory_id": LEAK,
                "model_patch": "PATCH",
                "resolved": 0,
                "gen_tests_correct": LEAK,
            }
        },
        "PATCH",
        False,
    ),
    "swe-gym": (
        {
            "x.jsonl": ROW
            | {"messages": CHAT, "run_id": LEAK, "resolved": True, "test_result": OPENHANDS["test_result"]}
        },
        "PATCH",
        True,
    ),
    "swe-smith": (
        {"x.jsonl": ROW | {"messages": json.dumps(CHAT), "traj_id": LEAK, "model": LEAK, "resolved": False}},
        None,
        False,
    ),
    "swe-gym verifier": (
        {
            "x.jsonl": {
                "messages": [
                    CHAT[0],
                    {"role": "user", "content": LEAK + JUDGED},
                    {"role": "assistant", "content": f"{LEAK}<judgement>NO</judgement>"},
                ]
            }
        },
        None,
        False,
    ),
    "nemo": (
        {
            "x.jsonl": {
                "responses_create_params": {"input": ITEMS[:2], "metadata": {"instance_dict": LEAK}},
                "response": {"model": LEAK, "output": ITEMS[2:]},
                "metadata": {"model_patch": "PATCH", "eval_report": LEAK},
                "instance_config": ROW,
                "reward": 1.0,
            }
        },
        "PATCH",
        True,
    ),
    "claude code": (
        {"x.jsonl": lines({"sessionId": LEAK, "type": m["role"], "message": m, "toolUseResult": LEAK} for m in BLOCKS)},
        None,
        None,
    ),
    "codex": (
        {
            "x.jsonl": lines(
                [
                    {"type": "session_meta", "payload": {"id": LEAK}},
                    *({"type": "response_item", "payload": i} for i in ITEMS),
                ]
            )
        },
        None,
        None,
    ),
    "codex exec": ({f"{NAME}.events.jsonl": lines(CODEX_EXEC)}, None, None),
    "gemini cli": ({"x.json": GEMINI | {"messages": GEMINI_MESSAGES}}, None, None),
    "gemini cli lines": (
        {
            "x.jsonl": lines(
                [
                    GEMINI,
                    {"id": "0", "type": "user", "content": LEAK},
                    {"$rewindTo": "0"},
                    GEMINI_MESSAGES[0],
                    {"id": "2", "type": "gemini", "content": LEAK},
                    {"$set": {"summary": LEAK}},
                    *GEMINI_MESSAGES[1:],
                ]
            )
        },
        None,
        None,
    ),
    "qwen code": ({"x.jsonl": lines(QWEN)}, None, None),
    "cursor": ({"x.jsonl": lines(CURSOR)}, None, None),
    "cursor stream": ({"x.jsonl": lines(CURSOR_STREAM)}, None, None),
    "gemini stream": ({"x.jsonl": lines(GEMINI_STREAM)}, None, None),
    "claude stream": ({"x.jsonl": lines(CLAUDE_STREAM)}, None, None),
    "terminal-bench": (
        {"t/t.1-of-1.r/agent-logs/x.json": EVENTS, "t/t.1-of-1.r/results.json": TRIAL | {"parser_results": LEAK}},
        None,
        True,
    ),
    "chat": ({"x.jsonl": ROW | {"input": CHAT, "model": LEAK}}, None, None),
}
