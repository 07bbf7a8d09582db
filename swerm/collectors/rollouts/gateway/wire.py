"""The chat completions API, as an agent in a sandbox sees it.

The types below are an allow-list: a request is rebuilt from them, so nothing else of it reaches the policy's server.
"""

import re
import time
from dataclasses import dataclass
from typing import Annotated, Any, Literal, Required, TypedDict

import msgspec

from swerm.collectors.rollouts.gateway.replies import Reply
from swerm.support.files import Row, parse_json

MODEL = "policy"
"""The only name of the model that a sandbox learns."""

# To drop one of these in silence would leave the agent believing that it had searched the web.
_HOSTED_FIELDS = ("web_search_options", "search_parameters", "enable_search", "mcp_servers", "plugins", "data_sources")
# A server may fetch a schema's reference that points outside the schema.
_REMOTE_REFERENCE = re.compile(rb'"\$(?:ref|dynamicRef)":"(?!#)')


class _Image(TypedDict):
    url: Annotated[str, msgspec.Meta(pattern=r"^data:image/")]


class _Part(TypedDict, total=False):
    type: Required[Literal["text", "image_url"]]
    text: str
    image_url: _Image


class _Invocation(TypedDict):
    name: str
    arguments: str


class _ToolCall(TypedDict, total=False):
    id: Required[str]
    type: Literal["function"]
    function: Required[_Invocation]


class _Thinking(TypedDict, total=False):
    type: Required[Literal["thinking", "redacted_thinking"]]
    thinking: str
    signature: str | None
    data: str


class _Message(TypedDict, total=False):
    role: Required[Literal["system", "developer", "user", "assistant", "tool"]]
    content: str | list[_Part] | None
    name: str | None
    tool_calls: list[_ToolCall] | None
    tool_call_id: str | None
    reasoning_content: str | None
    thinking_blocks: list[_Thinking] | None


class _Function(TypedDict, total=False):
    name: Required[str]
    description: str | None
    parameters: dict[str, Any] | None
    strict: bool | None


class _Tool(TypedDict):
    type: Literal["function"]
    function: _Function


class _Schema(TypedDict, total=False):
    name: str
    schema: dict[str, Any]
    strict: bool | None


class _Format(TypedDict, total=False):
    type: Required[Literal["text", "json_object", "json_schema"]]
    json_schema: _Schema


class _Request(TypedDict, total=False):
    messages: Required[Annotated[list[_Message], msgspec.Meta(min_length=1)]]
    tools: list[_Tool] | None
    tool_choice: Literal["auto", "none", "required"] | _Tool | None
    parallel_tool_calls: bool | None
    response_format: _Format | None
    stop: str | list[str] | None


class BadRequest(Exception):
    """The gateway does not forward this request."""


@dataclass(frozen=True)
class Response:
    status: int
    body: bytes
    content_type: str = "application/json"


def read_request(body: bytes) -> tuple[Row, bool]:
    """What may be forwarded of a request, and whether its reply is to be streamed. Raises BadRequest."""
    try:
        given = parse_json(body)
        allowed = msgspec.convert(given, _Request)
    except (ValueError, RecursionError, msgspec.ValidationError) as error:
        raise BadRequest(f"only text, inline images and the agent's own functions are allowed: {error}") from None
    for name in _HOSTED_FIELDS:
        if given.get(name) not in (None, False, []):
            raise BadRequest(f"hosted tools are not allowed: `{name}`")
    request: dict[str, Any] = {name: value for name, value in allowed.items() if value not in (None, [])}
    schemas = [value for name, value in request.items() if name != "messages"]
    if _REMOTE_REFERENCE.search(msgspec.json.encode(schemas)):
        raise BadRequest("a schema may refer only to itself")
    for message in request["messages"]:
        if message["role"] == "developer":  # Only OpenAI knows this name for the system's role.
            message["role"] = "system"
    return request, bool(given.get("stream"))


def error_response(status: int, message: str, code: str = "invalid_request") -> Response:
    error = {"message": message, "type": "invalid_request_error", "code": code}
    return Response(status, msgspec.json.encode({"error": error}))


def overflow_response() -> Response:
    """In OpenAI's words, which scaffolds take as the sign to condense their history."""
    return error_response(400, "This model's maximum context length is exceeded.", "context_length_exceeded")


def models_response() -> Response:
    models = [{"id": MODEL, "object": "model", "created": 0, "owned_by": "swerm"}]
    return Response(200, msgspec.json.encode({"object": "list", "data": models}))


def reply_response(reply: Reply, is_streamed: bool) -> Response:
    """A streamed reply is sent only once it is whole, so that a call that breaks off can be retried unseen."""
    heading = {"id": reply.id, "created": int(time.time()), "model": MODEL}
    usage = {
        "prompt_tokens": reply.prompt_tokens,
        "completion_tokens": reply.completion_tokens,
        "total_tokens": reply.prompt_tokens + reply.completion_tokens,
    }
    if not is_streamed:
        choice = {"index": 0, "message": reply.message, "finish_reason": reply.finish_reason}
        completion = {**heading, "object": "chat.completion", "choices": [choice], "usage": usage}
        return Response(200, msgspec.json.encode(completion))
    delta = dict(reply.message)
    if "tool_calls" in delta:
        delta["tool_calls"] = [{**call, "index": index} for index, call in enumerate(delta["tool_calls"])]
    chunks: list[Row] = [
        {"choices": [{"index": 0, "delta": delta, "finish_reason": None}]},
        {"choices": [{"index": 0, "delta": {}, "finish_reason": reply.finish_reason}], "usage": usage},
    ]
    events = [msgspec.json.encode({**heading, "object": "chat.completion.chunk", **chunk}) for chunk in chunks]
    return Response(200, b"".join(b"data: %s\n\n" % event for event in [*events, b"[DONE]"]), "text/event-stream")
