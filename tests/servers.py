"""Servers on loopback: real ones as child processes, and stand-ins for a model provider and the Hub."""

import base64
import hashlib
import json
import os
import re
import signal
import socket
import subprocess
import sys
import threading
import time
import uuid
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

SWERM = Path(sys.executable).with_name("swerm")
SUBMIT = "echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT"


class Finished(NamedTuple):
    code: int
    out: str
    err: str

    @property
    def text(self):
        return self.out + self.err


def start(*command, env=None, **options):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, "start_new_session": True}
    pipes["preexec_fn"] = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)  # A background job ignores it.
    return subprocess.Popen([str(part) for part in command], env=os.environ | (env or {}), **pipes | options)


def run(*command, env=None, **options):
    child = start(*command, env=env, **options)
    out, err = child.communicate(timeout=900)
    return Finished(child.returncode, out, err)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def wait_for(condition, seconds=90):
    end = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < end, "timed out"
        time.sleep(0.05)
    return value


def is_open(port):
    with suppress(OSError), socket.create_connection(("127.0.0.1", port), 1):
        return True
    return False


def end(child):
    """Ends a child and the process group that it leads."""
    for number in (signal.SIGTERM, signal.SIGKILL):
        with suppress(ProcessLookupError, subprocess.TimeoutExpired):
            os.killpg(child.pid, number)
            child.wait(15)


@contextmanager
def process(command, port, env=None):
    child = start(*command, env=env, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    try:
        wait_for(lambda: is_open(port))
        yield child
    finally:
        end(child)


@contextmanager
def serving(app):
    """Serves `app.answer(method, path, headers, body)`, which returns a status, a body and, optionally, headers."""

    class Handler(BaseHTTPRequestHandler):
        protocol_version = default_request_version = "HTTP/1.1"  # containerd tries TLS first, and needs a status line.
        disable_nagle_algorithm = True

        def handle_any(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            status, reply, *headers = app.answer(self.command, unquote(urlsplit(self.path).path), self.headers, body)
            reply = reply if isinstance(reply, bytes) else json.dumps(reply).encode()
            with suppress(OSError):
                self.send_response(status)
                for name, value in (
                    {"Content-Length": len(reply), "Content-Type": "application/json"} | dict(*headers)
                ).items():
                    self.send_header(name, str(value))
                self.end_headers()
                self.wfile.write(b"" if self.command == "HEAD" else reply)

        do_GET = do_POST = do_PUT = do_HEAD = handle_any

        def log_message(self, *_):
            pass

    class Server(ThreadingHTTPServer):
        request_queue_size = 256
        block_on_close = False

        def handle_error(self, *arguments):
            if not isinstance(sys.exception(), ConnectionError):
                super().handle_error(*arguments)

    with Server(("127.0.0.1", 0), Handler) as server:
        app.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield app
        finally:
            server.shutdown()


class Provider:
    """An OpenAI-compatible server. `script(model, task, step)` gives a shell command, or a status and a body.

    A policy's trial calls go to `trial(model)` instead, and are kept apart in `trials`.
    """

    def __init__(self, script, trial=lambda model: "ls"):
        self.script, self.requests = script, []
        self.trial, self.trials = trial, []

    def answer(self, method, path, headers, body):
        if path.endswith("/models"):
            return 200, {"data": [{"id": "served"}]}
        request = json.loads(body)
        task = str(request["messages"][1]["content"])
        if "Begin by listing its files." in task:
            self.trials.append(request)
            action = self.trial(request["model"])
        else:
            self.requests.append(request | {"key": headers.get("Authorization")})
            action = self.script(request["model"], task, len(request["messages"]) // 2 - 1)
        if isinstance(action, tuple):
            return action
        message = {"role": "assistant", "content": f"Next.\n```mswea_bash_command\n{action}\n```"}
        if isinstance(action, dict):
            message = action
        elif "tools" in request:
            function = {"name": "bash", "arguments": json.dumps({"command": action})}
            message |= {"content": "Next.", "tool_calls": [{"id": "call", "type": "function", "function": function}]}
        choices = [{"index": 0, "message": message, "finish_reason": "stop"}]
        usage = {"prompt_tokens": 100, "completion_tokens": 10, "total_tokens": 110}
        return 200, {
            "id": "r",
            "object": "chat.completion",
            "created": 0,
            "model": "m",
            "choices": choices,
            "usage": usage,
        }


def failure(status, message):
    return status, {"error": {"message": message}}


def calling(tool, **arguments):
    """A reply that calls one of a scaffold's own tools."""
    function = {"name": tool, "arguments": json.dumps(arguments)}
    call = {"id": f"call_{uuid.uuid4().hex}", "type": "function", "function": function}
    return {"role": "assistant", "content": f"Next, {tool}.", "tool_calls": [call]}


def replay(patch):
    """The command that applies a patch."""
    return f"echo {base64.b64encode(patch.encode()).decode()} | base64 -d | git apply"


class Hub:
    """As much of the Hub's API as the real client needs to push and to load. `before(method, path)` can interfere."""

    def __init__(self):
        self.repos, self.private, self.blobs, self.lock = {}, {}, {}, threading.RLock()
        self.before = lambda method, path: None

    def environment(self, folder):
        return {"HF_ENDPOINT": self.url, "HF_TOKEN": "test", "HF_HOME": str(folder / "hf"), "HF_HUB_DISABLE_XET": "1"}

    def commit(self, repo, files):
        with self.lock:
            history = self.repos.setdefault(repo, {})
            history[sha := hashlib.sha1(f"{repo} {len(history)}".encode()).hexdigest()] = files
            return sha

    def head(self, repo):
        return next(reversed(self.repos[repo]))

    def files(self, repo):
        return self.repos[repo][self.head(repo)]

    def _entry(self, path, content):
        entry = {"type": "file", "path": path, "size": len(content)}
        entry["oid"] = hashlib.sha1(b"blob %d\0" % len(content) + content).hexdigest()
        if (sha := hashlib.sha256(content).hexdigest()) in self.blobs:
            entry |= {"oid": "0" * 40, "lfs": {"oid": sha, "size": len(content), "pointerSize": 130}}
        return entry

    def answer(self, method, path, headers, body):
        if interference := self.before(method, path):
            return interference
        if path == "/api/repos/create":
            request = json.loads(body)
            repo = f"{request['organization']}/{request['name']}"
            url = {"url": f"{self.url}/{'datasets/' * (request.get('type') == 'dataset')}{repo}"}
            if repo in self.repos:
                return 409, url
            self.private[repo] = request.get("private") or request.get("visibility") == "private"
            self.commit(repo, {".gitattributes": b""})
            return 200, url
        if path.startswith("/upload/"):
            self.blobs[hashlib.sha256(body).hexdigest()] = body
            return 200, {}
        if path.endswith("/info/lfs/objects/batch"):
            upload = {"actions": {"upload": {"href": f"{self.url}/upload/"}}}
            return 200, {
                "objects": [o | ({} if o["oid"] in self.blobs else upload) for o in json.loads(body)["objects"]]
            }
        if path in ("/api/validate-yaml", "/api/whoami-v2"):
            return 200, {"name": "tester"}
        found = re.fullmatch(r"(?:/api)?(?:/datasets|/models)?/([^/]+/[^/]+)(?:/([\w-]+)/([^/]+)/?(.*))?", path)
        if not found or found[1] not in self.repos:
            return 404, {"error": "Repository not found"}, {"X-Error-Code": "RepoNotFound"}
        repo, verb, revision, rest = found.groups()
        with self.lock:
            sha = self.head(repo) if revision in (None, "main") else revision
            if sha not in self.repos[repo]:
                return 404, {"error": "Revision not found"}, {"X-Error-Code": "RevisionNotFound"}
            return getattr(self, f"_{(verb or 'revision').replace('-', '_')}")(
                repo, sha, self.repos[repo][sha], rest, headers, body
            )

    def _revision(self, repo, sha, files, *_):
        return 200, {"id": repo, "sha": sha, "private": True, "siblings": [{"rfilename": name} for name in files]}

    def _folders(self, files):
        return [
            {"type": "directory", "path": str(p), "oid": "0" * 40}
            for p in {p for n in files for p in Path(n).parents[:-1]}
        ]

    def _tree(self, repo, sha, files, folder, *_):
        entries = [self._entry(*item) for item in files.items()] + self._folders(files)
        inside = [entry for entry in entries if entry["path"].startswith(f"{folder}/" * bool(folder))]
        return (200, inside) if inside else (404, {}, {"X-Error-Code": "EntryNotFound"})

    def _paths_info(self, repo, sha, files, rest, headers, body):
        wanted = [unquote(pair.partition("=")[2]) for pair in body.decode().split("&") if pair.startswith("paths=")]
        return 200, [e for e in self._tree(repo, sha, files, "")[1] if e["path"] in wanted]

    def _resolve(self, repo, sha, files, name, headers, body):
        if name not in files:
            return 404, {}, {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": sha}
        about = {"X-Repo-Commit": sha, "ETag": f'"{hashlib.sha256(files[name]).hexdigest()}"'}
        if span := re.fullmatch(r"bytes=(\d+)-(\d*)", headers.get("Range", "")):
            return 206, files[name][int(span[1]) : int(span[2] or len(files[name])) + 1], about
        return 200, files[name], about

    def _preupload(self, repo, sha, files, rest, headers, body):
        modes = {
            f["path"]: "lfs" if f["path"].endswith((".parquet", ".safetensors")) else "regular"
            for f in json.loads(body)["files"]
        }
        return 200, {
            "files": [{"path": name, "uploadMode": mode, "shouldIgnore": False} for name, mode in modes.items()]
        }

    def _commit(self, repo, sha, files, rest, headers, body):
        files = dict(files)
        for key, value in ((line["key"], line["value"]) for line in map(json.loads, body.splitlines())):
            if key == "header" and value.get("parentCommit", sha) != sha:
                return 412, {"error": "A commit has happened since"}
            if key == "deletedFile":
                del files[value["path"]]
            elif key != "header":
                files[value["path"]] = (
                    self.blobs[value["oid"]] if key == "lfsFile" else base64.b64decode(value["content"])
                )
        sha = self.commit(repo, files)
        return 200, {"commitOid": sha, "commitUrl": f"{self.url}/datasets/{repo}/commit/{sha}"}
