"""What a rollout's policy saw and said, kept on the host, where the agent cannot edit it.

The last request is not the trajectory: scaffolds condense their history, ask for titles and summaries, and start
sub-agents. So every call is kept, and the agent's own thread is traced through them once the rollout has ended.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import zip_longest

from swerm.collectors.rollouts.gateway.replies import Reply
from swerm.messages import dig, from_items, text
from swerm.records import Message
from swerm.support.files import Row


def _marks(message: Row) -> frozenset[str]:
    """What an assistant's message is known by when a scaffold quotes it: the ids of its calls, or else its text."""
    ids = frozenset(call["id"] for call in message.get("tool_calls") or [])
    return ids or frozenset([text(message.get("content")).strip()])


@dataclass(eq=False)
class Call:
    """The parts of a request that tell whose it is and what it adds, and its reply."""

    first_message: str
    tools: frozenset[str]
    last_turn: frozenset[str]
    """The marks of the last assistant's message in its history."""
    news: Sequence[Row]
    """The messages after that one."""
    reply: Reply | None = None
    followers: list["Call"] = field(default_factory=list)
    """The later calls whose last turn is this one's reply."""

    @classmethod
    def of(cls, request: Row) -> "Call":
        messages = request["messages"]
        turns = [index for index, message in enumerate(messages) if message["role"] == "assistant"]
        return cls(
            first_message=text(messages[0].get("content")),
            tools=frozenset(dig(tool, "function", "name") for tool in request.get("tools") or []),
            last_turn=_marks(messages[turns[-1]]) if turns else frozenset(),
            news=messages[turns[-1] + 1 :] if turns else messages,
        )

    @property
    def caller(self) -> frozenset[str] | str:
        """An agent is known by its tools or, if it has none, by its prompt."""
        return self.tools or self.first_message


def _next_step(step: Call, later: Sequence[Call]) -> Call | None:
    """The call with which the agent that made `step` goes on."""
    # It quotes the reply. So may a side call, but that has another caller, and nothing follows it.
    for call in step.followers:
        if call.reply and (call.caller == step.caller or call.followers):
            return call
    # It has condensed its history, or put the reply into other words.
    own = [call for call in later if call.caller == step.caller]
    for call in own:
        if call.reply:
            return call
    # It changed its tools or its prompt for its last call.
    for call in step.followers:
        if call.reply and (call.tools == step.tools or call.first_message == step.first_message):
            return call
    # Its last call met a limit.
    return own[-1] if own else None


def _has_gone_on(thread: Sequence[Call]) -> bool:
    """Whether its history grew. That of a side call stays the same, even if it holds examples of replies."""
    return len({call.last_turn for call in thread}) > 1


def _has_acted(thread: Sequence[Call]) -> bool:
    """Whether the agent called a tool or, where it writes its actions as text, came back with a result."""
    if any(call.tools for call in thread):
        return any(call.reply.message.get("tool_calls") for call in thread if call.reply)
    return _has_gone_on(thread)


def _results_shown_aside(step: Call) -> Sequence[Row]:
    """The results of a step, from a call that overflowed or from a side call, which ends in its own question."""
    if not step.followers:
        return []
    call = step.followers[0]
    if call.caller == step.caller:
        return call.news
    return [message for message in call.news if message["role"] == "tool"] or call.news[:-1]


def _transcript(thread: Sequence[Call]) -> list[Row]:
    """Each reply once, after the messages that are new in its request."""
    transcript: list[Row] = []
    starts_after: dict[Call, int] = {}  # For the followers of each reply, where the messages after it begin.
    last_reply_end = 0
    for step, following in zip_longest(thread, thread[1:]):
        # A request repeats what came after the reply that it quotes, or anything if it starts afresh.
        start = starts_after.get(step, last_reply_end) if step.last_turn else 0
        shown = transcript[start:]
        transcript += [message for message in step.news if message not in shown]
        if step.reply:
            transcript.append(step.reply.message)
            last_reply_end = len(transcript)
            starts_after |= dict.fromkeys(step.followers, last_reply_end)
        if following not in step.followers:
            transcript += _results_shown_aside(step)
    return transcript


class Record:
    def __init__(self) -> None:
        self._calls: list[Call] = []

    def add_request(self, request: Row) -> Call:
        """The caller sets the reply, if one comes."""
        call = Call.of(request)
        for earlier in reversed(self._calls):
            if earlier.reply and call.last_turn & _marks(earlier.reply.message):
                earlier.followers.append(call)
                break
        self._calls.append(call)
        return call

    def _own_thread(self) -> list[Call]:
        """The agent's own thread is the first in which it acts and sees a result."""
        thread_from: dict[Call, list[Call]] = {}
        for position, call in reversed(list(enumerate(self._calls))):
            following = _next_step(call, self._calls[position + 1 :])
            thread_from[call] = [call, *thread_from[following]] if following else [call]
        threads = [thread_from[call] for call in self._calls if call.reply]
        return max(threads, key=lambda thread: (_has_acted(thread), _has_gone_on(thread)), default=[])

    @property
    def has_acted(self) -> bool | None:
        """None if the agent has no tools and made one call: it may have applied that reply to the files."""
        thread = self._own_thread()
        if thread and not thread[0].tools and not _has_gone_on(thread):
            return None
        return _has_acted(thread)

    @property
    def last_reply(self) -> Reply | None:
        """That of the agent's own last call."""
        thread = self._own_thread()
        return thread[-1].reply if thread else None

    def messages(self) -> list[Message]:
        """The agent's own conversation, whole, whatever its scaffold has condensed."""
        return list(from_items(_transcript(self._own_thread())))

    def confirms(self, logged: Iterable[str]) -> bool:
        """Whether the policy gave each reply that a scaffold's log names, in that order.

        A log names a reply by its id, by the id of one of its calls, or by its text if it has no call.
        """
        replies = [call.reply for call in self._calls if call.reply]
        position = 0
        for name in logged:
            while position < len(replies) and name not in _marks(replies[position].message) | {replies[position].id}:
                position += 1
            if position == len(replies):
                return False
        return True
