"""Which of a store's trajectories a command is about. It imports nothing heavy, so that help is instant."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True, kw_only=True)
class Filters:
    """A trajectory must pass every filter that is given, by matching any of that filter's values.

    Args:
        task: Only tasks whose id matches this pattern, such as 'django__*'. Patterns take * and ?, ignore case,
            and can be repeated.
        policy: Only policies that match this pattern.
        source: Only sources that match this pattern.
        scaffold: Only scaffolds that match this pattern.
        verdict: Only trajectories with this label.
        flag: Only trajectories with a flag that matches this pattern, such as edits_tests, or '*' for any.
        min_length: Only trajectories of at least this many tokens.
        max_length: Only trajectories of at most this many tokens.
        text: Only trajectories whose task, steps or patch hold this text, in any case.
    """

    task: tuple[str, ...] = ()
    policy: tuple[str, ...] = ()
    source: tuple[str, ...] = ()
    scaffold: tuple[str, ...] = ()
    verdict: tuple[Literal["resolved", "unresolved", "unlabelled"], ...] = ()
    flag: tuple[str, ...] = ()
    min_length: int | None = None
    max_length: int | None = None
    text: str | None = None


NO_FILTERS = Filters()
