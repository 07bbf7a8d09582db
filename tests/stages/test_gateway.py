"""What the gateway forwards, and what it records."""

import json

import pytest

from swerm.collectors.rollouts.gateway import Gateway, Supervision
from swerm.collectors.rollouts.gateway.errors import LimitReached
from swerm.collectors.rollouts.gateway.record import Record
from swerm.collectors.rollouts.gateway.replies import Reply
from swerm.collectors.rollouts.gateway.server import Request, Server
from swerm.collectors.rollouts.gateway.upstreams import upstream_of
from swerm.recipe import Collect, Policy
from tests.servers import calling, failure

TOOL = {"type": "function", "function": {"name": "bash", "parameters": {"type": "object"}}}
REMOTE = "https://example.invalid/fix.diff"


def system(content):
    return {"role": "system", "content": content}


def user(content):
    return {"role": "user", "content": content}


def said(content):
    return {"role": "assistant", "content": content}


def result(reply, content):
    return {"role": "tool", "tool_call_id": reply["tool_calls"][0]["id"], "content": content}


START = [system("Agent."), user("Task.")]


@pytest.fixture
def server(provider):
    provider.script = lambda model, task, step: "ls"
    policy = Policy(name="p", model="ours", endpoint=f"{provider.url}/v1", temperature=0.7, max_tokens=100)
    return Server(Gateway(policy, upstream_of(policy), Collect(max_steps=2), Supervision()))


def post(server, request, path="/v1/chat/completions"):
    body = request if isinstance(request, bytes) else json.dumps(request).encode()
    return server.answer(Request(path, f"Bearer {server.token}", body))


def test_only_allowed_fields_are_forwarded_and_the_recipe_gives_the_rest(server, provider):
    extras = {"model": "other", "api_base": REMOTE, "temperature": 0, "max_tokens": 9, "n": 5, "extra_body": {"a": 1}}
    messages = [system("Agent."), user("Task.") | {"audio": {"id": "1"}}]
    assert post(server, {"messages": messages, "tools": [TOOL | {"googleSearch": {}}], **extras}).status == 200
    expected = {"messages": START, "tools": [TOOL], "model": "ours", "temperature": 0.7, "max_tokens": 100}
    assert provider.requests == [expected | {"key": "Bearer none"}]


@pytest.mark.parametrize(
    "fields",
    [
        {"tools": [{"type": "web_search"}]},
        {"tools": [TOOL, {"type": "mcp", "server_url": REMOTE}]},
        {"tools": [{"type": "function", "function": {"name": "f", "parameters": {"a": {"$ref": REMOTE}}}}]},
        {"web_search_options": {}},
        {"messages": [user([{"type": "image_url", "image_url": {"url": REMOTE}}])]},
        {"messages": [user([{"type": "text", "image_url": {"url": REMOTE}}])]},
        {"messages": [user([{"type": "file", "file": {"file_id": REMOTE}}])]},
        {"messages": []},
    ],
    ids=str,
)
def test_hosted_tools_and_remote_addresses_are_refused(server, provider, fields):
    assert post(server, {"messages": START} | fields).status == 400 and not provider.requests


@pytest.mark.parametrize("body", [b"", b"[]", b"{", b"\xff", b"[" * 100_000], ids=range(5))
def test_a_request_that_is_no_json_object_is_refused(server, body):
    assert post(server, body).status == 400


def test_other_paths_reach_nothing(server, provider):
    assert post(server, {"messages": START}, "/v1/files").status == 404 and not provider.requests
    assert json.loads(post(server, b"", "/v1/models").body)["data"][0]["id"] == "policy"


def test_side_calls_count_as_steps_and_the_agent_sees_no_outage(server, provider):
    troubles = [failure(429, "slow down"), failure(500, "oops")]
    provider.script = lambda model, task, step: troubles.pop() if troubles else "ls"
    assert post(server, {"messages": START, "tools": [TOOL]}).status == 200
    assert post(server, {"messages": [system("Give a title."), user("Task.")]}).status == 200
    with pytest.raises(LimitReached):
        post(server, {"messages": START})
    assert len(provider.requests) == 4


def test_the_openai_client_reads_a_streamed_reply(server):
    from openai.lib.streaming.chat import ChatCompletionStreamState
    from openai.types.chat import ChatCompletionChunk

    response = post(server, {"messages": START, "tools": [TOOL], "stream": True})
    *events, end = response.body.decode().removesuffix("\n\n").split("\n\n")
    stream = ChatCompletionStreamState()
    for event in events:
        stream.handle_chunk(ChatCompletionChunk.model_validate_json(event.removeprefix("data: ")))
    completion = stream.get_final_completion()
    assert completion.choices[0].message.tool_calls[0].function.arguments == '{"command": "ls"}'
    assert (completion.usage.total_tokens, end, response.content_type) == (110, "data: [DONE]", "text/event-stream")


def record_of(*calls):
    record = Record()
    for messages, tools, reply in calls:
        call = record.add_request({"messages": messages, "tools": tools})
        call.reply = Reply(reply) if reply else None
    return record


def test_the_trajectory_is_the_agents_own_conversation_whatever_else_it_asks():
    first, second, third, delegated = (calling("bash", command=name) for name in "abcd")
    helper = [system("Helper."), user("Look around.")]
    history = [*START, first, result(first, "A")]
    record = record_of(
        ([system("Give a title."), user("Task.")], [], said("A title")),
        (START, [TOOL], first),
        (helper, [TOOL], delegated),
        ([*helper, delegated, result(delegated, "D")], [TOOL], said("I looked.")),
        ([system("Agent, at a later time."), *history[1:]], [TOOL], second),
        ([*history, second, result(second, "B")], [TOOL], None),  # It overflowed.
        ([system("Summarise."), *history[1:], second, result(second, "B")], [], said("A summary")),
        ([*START, user("A summary"), second, result(second, "B")], [TOOL], third),
        ([*START, user("A summary"), third, result(third, "C")], [TOOL], None),  # It reached its limit.
    )
    seen = [
        message.tool_calls[0].arguments[-3] if message.tool_calls else message.content for message in record.messages()
    ]
    assert seen == ["Task.", "a", "A", "b", "B", "c", "C"] and record.has_acted


class Talk:
    """An agent that acts with tools or in text. Its steps are named in small letters, and their results in capitals."""

    def __init__(self, tools):
        self.tools, self.calls = tools, []

    def step(self, history, name):
        """Returns the history with the step and its result."""
        reply = calling("bash") | {"content": name} if self.tools else said(name)
        self.calls.append((history, self.tools, reply))
        return [*history, reply, result(reply, name.upper()) if self.tools else user(name.upper())]

    def aside(self, *messages):
        self.calls.append((list(messages), [], said("An aside")))

    def ending(self, history):
        self.step(history, "z")
        record = record_of(*self.calls)
        assert record.has_acted
        return " ".join(message.content for message in record.messages())


@pytest.fixture(params=[[TOOL], []], ids=["tools", "text"])
def talk(request):
    return Talk(request.param)


def test_a_summary_of_the_whole_history_loses_no_step_and_repeats_none(talk):
    history = talk.step(talk.step(START, "a"), "b")
    talk.aside(system("Summarise."), *history[1:], user("Now."))
    assert talk.ending(talk.step([*START, user("Summary")], "c")) == "Task. a A b B Summary c C z"


def test_the_result_that_overflowed_stays_in_a_condensed_history(talk):
    talk.calls.append((talk.step(START, "a"), talk.tools, None))
    assert talk.ending(talk.step([*START, user("Summary")], "b")) == "Task. a A Summary b B z"


def test_side_calls_with_examples_or_with_no_prompt_are_left_out(talk):
    title = [user("Give a title."), said("An example"), user("Task.")]
    talk.aside(*title)
    history = talk.step([user("Task.")], "a")
    talk.aside(user("Is this safe?"))
    talk.aside(*title)
    assert talk.ending(talk.step(history, "b")) == "Task. a A b B z"


def test_a_sub_agent_with_the_same_prompt_and_tools_is_left_out(talk):
    history = talk.step(START, "a")
    talk.step(talk.step([START[0], user("Look around.")], "x"), "y")
    assert talk.ending(talk.step(history, "b")) == "Task. a A b B z"


def test_a_reply_that_the_scaffold_drops_stays_and_repeats_no_result(talk):
    history = talk.step(START, "a")
    talk.step(history, "malformed")
    assert talk.ending(talk.step([*history, user("Again")], "b")) == "Task. a A malformed Again b B z"


def test_a_prompt_that_changes_with_each_call_is_the_same_agents(talk):
    history = START
    for name in "ab":
        history = [system(f"It is {name} o'clock."), *talk.step(history, name)[1:]]
    assert talk.ending(history) == "Task. a A b B z"


def test_replies_that_the_scaffold_rewords_are_recorded_as_they_were_given():
    history = [*START, said("(a)"), user("Same")]
    record = record_of(
        (START, [], said("a")), (history, [], said("b")), ([*history, said("(b)"), user("Same")], [], said("c"))
    )
    assert [message.content for message in record.messages()] == ["Task.", "a", "Same", "b", "Same", "c"]


def test_a_log_is_confirmed_only_if_the_policy_gave_its_replies_in_that_order():
    first, second = calling("bash", command="a"), said("Done.")
    record = record_of((START, [TOOL], first), ([*START, first, result(first, "A")], [TOOL], second))
    name = first["tool_calls"][0]["id"]
    assert record.confirms([name, "Done."])
    assert not record.confirms(["Done.", name]) and not record.confirms([name, "All tests pass."])
