"""A small agent for the tests of `scaffold_command`. It runs each reply's shell command until a reply has none."""

import json
import os
import subprocess
import urllib.error
import urllib.request
from pathlib import Path

TOOLS = [{"type": "function", "function": {"name": "bash", "parameters": {"type": "object"}}}]


def post(request, token=None, timeout=None):
    """Returns the status and the body."""
    headers = {"Authorization": f"Bearer {token or os.environ['OPENAI_API_KEY']}"}
    url = f"{os.environ['OPENAI_BASE_URL']}/chat/completions"
    call = urllib.request.Request(url, json.dumps(request).encode(), headers)
    try:
        with urllib.request.urlopen(call, timeout=timeout) as response:
            return response.status, response.read().decode()
    except urllib.error.HTTPError as error:
        return error.code, error.read().decode()


def ask(messages):
    """It streams, asks for another model and other sampling, and tries again when it has waited $PATIENCE seconds."""
    request = {"messages": messages, "tools": TOOLS, "stream": True, "model": "other", "temperature": 0.123}
    while True:
        try:
            status, body = post(request, timeout=float(os.environ.get("PATIENCE", 600)))
            break
        except OSError:
            if "GIVES_UP" in os.environ:
                return {}
    assert status == 200, body
    return json.loads(body.split("\n\n")[0][len("data: ") :])["choices"][0]["delta"]


def main():
    task = Path(os.environ["SWERM_TASK_FILE"]).read_text(encoding="utf-8")
    messages = [{"role": "system", "content": "You are an agent."}, {"role": "user", "content": task}]
    while True:
        reply = ask(messages)
        if "tool_calls" not in reply:
            return
        call = reply["tool_calls"][0]
        command = json.loads(call["function"]["arguments"])["command"]
        done = subprocess.run(["bash", "-c", command], stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
        messages += [reply, {"role": "tool", "tool_call_id": call["id"], "content": done.stdout.decode()}]


if __name__ == "__main__":
    main()
