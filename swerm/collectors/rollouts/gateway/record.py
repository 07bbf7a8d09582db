"""What a rollout's policy saw and said, kept on the host, where the agent cannot edit it.

The last request is not the trajectory: scaffolds condense their history, ask for titles and summaries, and start
sub-agents. So the calls are sorted into conversations, and each call adds only what is new to its own.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from swerm.collectors.rollouts.gateway.replies import Reply
from swerm.messages import dig, from_items, text
from swerm.records import Message
from swerm.support.files import Row


def _marks(message: Row) -> set[str]:
    """What an assistant's message is known by when a scaffold quotes it: the ids of its calls, or else its text."""
    return {call["id"] for call in message.get("tool_calls") or []} or {text(message.get("content")).strip()}


@dataclass(frozen=True)
class _Request:
    """The parts of a request that tell which conversation it belongs to, and what it adds."""

    system_prompt: str
    tools: frozenset[str]
    last_turn: set[str]
    """The marks of the last assistant's message in its history."""
    news: Sequence[Row]
    """The messages after that one."""

    @classmethod
    def of(cls, request: Row) -> "_Request":
        messages = request["messages"]
        turns = [index for index, message in enumerate(messages) if message["role"] == "assistant"]
        return cls(
            system_prompt=text(messages[0].get("content")) if messages[0]["role"] == "system" else "",
            tools=frozenset(dig(tool, "function", "name") for tool in request.get("tools") or []),
            last_turn=_marks(messages[turns[-1]]) if turns else set(),
            news=messages[turns[-1] + 1 :] if turns else messages,
        )


@dataclass
class Conversation:
    latest: _Request
    replies: list[Reply] = field(default_factory=list)
    answered: list[Row] = field(default_factory=list)
    """Each request's news, followed by its reply."""
    unanswered: Sequence[Row] = ()
    """The news of a request that got no reply. A request that is sent again replaces them."""

    def likeness(self, request: _Request) -> int:
        """How many of three signs say that the request belongs here. A scaffold may change any one of them."""
        has_same_prompt = request.system_prompt == self.latest.system_prompt
        has_same_tools = request.tools == self.latest.tools
        goes_on = bool(self.replies and request.last_turn & _marks(self.replies[-1].message))
        return has_same_prompt + has_same_tools + goes_on

    def add_reply(self, reply: Reply) -> None:
        self.answered += [*self.unanswered, reply.message]
        self.unanswered = ()
        self.replies.append(reply)

    @property
    def has_acted(self) -> bool:
        """Whether the agent called a tool or, where it writes its actions as text, came back with a result."""
        if self.latest.tools:
            return any(reply.message.get("tool_calls") for reply in self.replies)
        return bool(self.replies and self.latest.last_turn)


class Record:
    def __init__(self) -> None:
        self._conversations: list[Conversation] = []

    def add_request(self, given: Row) -> Conversation:
        """Returns the conversation that the request belongs to."""
        request = _Request.of(given)
        conversation = max(self._conversations, key=lambda known: known.likeness(request), default=None)
        if conversation is None or conversation.likeness(request) < 2:
            conversation = Conversation(request)
            self._conversations.append(conversation)
        conversation.latest = request
        conversation.unanswered = request.news
        return conversation

    def _main(self) -> Conversation | None:
        """The agent's own conversation is the first in which it acts and sees a result. A side call has one turn."""

        def rank(conversation: Conversation) -> tuple[bool, bool]:
            return conversation.has_acted, bool(conversation.latest.last_turn)

        return max(self._conversations, key=rank, default=None)

    @property
    def has_acted(self) -> bool:
        main = self._main()
        return main is not None and main.has_acted

    def messages(self) -> list[Message]:
        """The agent's own conversation, whole, whatever its scaffold has condensed."""
        main = self._main()
        return list(from_items([*main.answered, *main.unanswered])) if main else []

    def confirms(self, logged: Iterable[str]) -> bool:
        """Whether the policy gave each reply that a scaffold's log names, in that order.

        A log names a reply by its id, by the id of one of its calls, or by its text if it has no call.
        """
        replies = [reply for conversation in self._conversations for reply in conversation.replies]
        position = 0
        for name in logged:
            while position < len(replies) and name not in _marks(replies[position].message) | {replies[position].id}:
                position += 1
            if position == len(replies):
                return False
        return True
