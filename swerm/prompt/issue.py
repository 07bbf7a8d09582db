"""Takes the issue out of the request in which a scaffold wraps it.

These rules are renderer 2. Manifests and saved models depend on them, so other rules need another renderer.

Three things keep the issue's own text from being lost, even where it quotes a template:

- A template counts only if the request *begins* with its words. Any other request is kept whole.
- The issue runs to the *last* place where the template closes it, and is never searched for templates again.
- Of what follows, only the template's own instructions go. Hints before them and messages after them stay.
"""

import re
from dataclasses import dataclass


def _pattern(source: str) -> re.Pattern[str]:
    return re.compile(source, re.DOTALL)


@dataclass(frozen=True)
class _Template:
    opening: re.Pattern[str]
    """All that stands before the issue."""
    closing: re.Pattern[str]
    """What comes right after the issue."""
    instructions: re.Pattern[str]
    """The template's instructions, in the text after that."""

    def split(self, request: str) -> tuple[str, str] | None:
        """The issue, and the rest that is not the template's. None if the request is not of this template."""
        opening = self.opening.match(request)
        if not opening:
            return None
        closings = list(self.closing.finditer(request, opening.end()))
        if not closings:
            return None
        issue, rest = request[opening.end() : closings[-1].start()], request[closings[-1].end() :]
        return issue, self.instructions.sub("", rest, count=1)


def _passage(first_words: str, last_words: str = r"\Z") -> str:
    """People reword templates. A passage that lacks its usual last words runs to the end of the request."""
    return rf"(?:{first_words}).*?(?:{last_words}|\Z)"


def _tagged(tag: str) -> _Template:
    """The template that SWE-agent 1, OpenHands, mini-swe-agent and R2E-Gym share, in their several wordings."""
    files = r"(?:<uploaded_files>[^<]*+</uploaded_files>\s*+)?"
    repository = r"(?:I(?:'ve| have) (?:uploaded|access to) an? [^\n]{0,40}?repository[^\n]*+\s*+)?"
    consider = r"(?:(?:Now c|C)onsider the following (?i:PR description|issue description|GitHub issue):)"
    of_mini = _passage(r"<instructions>\s*+# Task Instructions", "</instructions>")
    asking = "Can you help me implement the (?:necessary )?changes"
    of_others = _passage(asking, r"fine if it's very long\.|more important than brevity\.")
    return _Template(
        _pattern(rf"{files}{repository}{consider}?\s*+<{tag}>(?:\s*+{repository}{consider})?"),
        _pattern(f"</{tag}>"),
        _pattern(f"{of_mini}|{of_others}"),
    )


def _between(opening: str, first_words: str, last_words: str = r"\Z") -> _Template:
    """A template whose instructions follow the issue with no mark between them."""
    return _Template(_pattern(opening), _pattern(f"\n(?={first_words})"), _pattern(_passage(first_words, last_words)))


_NOTHING = _pattern("(?!)")
_SOLVE_IT = "Now, you're going to solve this issue on your own"
_TERMINUS = r"You are an AI assistant tasked with solving command-line tasks.*?\n"
_SWERM = _Template(
    _pattern(r"Solve this issue in the repository in the current directory\.\n\n<issue>"),
    _pattern("</issue>"),
    _NOTHING,
)
"""What swerm asks of a live agent."""
_TEMPLATES = [
    _SWERM,
    *map(_tagged, ["pr_description", "issue_description", "github_issue", "issue"]),
    # mini-swe-agent's default.
    _between("Please solve this issue: ", "You can execute bash commands and edit files", r"anything\s*+```"),
    # SWE-agent 0.x, and its later configurations for actions in text.
    _between(
        r"We're currently solving the following issue within our repository\. Here's the issue text:\s*+ISSUE:",
        rf"INSTRUCTIONS:\s*+{_SOLVE_IT}",
        r"\(Current directory: [^\n]*+\s*+bash-\$",
    ),
    # Two early templates of OpenHands.
    _between(
        r"Please fix the following issue for the repository in .*?# Problem Statement",
        "IMPORTANT: You should ONLY interact with the environment",
    ),
    _Template(
        _pattern(r"We are currently solving the following issue within our repository\.[^\n]*+\s*+--- BEGIN ISSUE ---"),
        _pattern("--- END ISSUE ---"),
        _pattern(_passage(_SOLVE_IT)),
    ),
    # Terminus 2 and 1.
    _between(f"{_TERMINUS}Task Description:", "Current terminal state:"),
    _between(f"{_TERMINUS}Instruction:", "Your response must be a JSON object"),
    # Cursor.
    _Template(_pattern("<user_query>"), _pattern("</user_query>"), _NOTHING),
]

_WORKED_EXAMPLE = _Template(
    _pattern(r"Here's a running example of how to perform a task.*?-{5} NEW TASK DESCRIPTION -++"),
    _pattern(r"\n-++ END OF NEW TASK DESCRIPTION -++"),
    _pattern(_passage("PLEASE follow the format strictly", r"PER MESSAGE\.")),
)
"""For a model with no tool calls, OpenHands puts this around the whole request, which may have a template too."""
_PREAMBLES = _pattern(
    r"(?:\s*+(?:"
    r"<(system-reminder|session_context|environment_context)>.*?</\1>"
    r"|Here is a demonstration of how to correctly accomplish this task.*?--- END OF DEMONSTRATION ---"
    r"))*\s*+"
)
"""What Claude Code, Gemini CLI, Codex and SWE-agent say in the user's name before the request."""
_NOTES = _pattern(
    _passage(r"(?i:<extra_info>)\s*+The following information has been included", "(?i:</extra_info>)")
    + r"|(?m:^)(?:No tool calls found in the response\.[^\n]*+|Tool call error:\s*+<error>.*)"
)
"""What can follow a template: OpenHands' notes on a keyword, and mini-swe-agent's answer to a malformed first reply."""


def issue_text(request: str) -> str:
    """The request without its scaffold's instructions. It is the whole request where none are recognised."""
    text = _without_preambles(request)
    in_example = _WORKED_EXAMPLE.split(text)
    if in_example:
        text = _joined(*in_example)
    for template in _TEMPLATES:
        parts = template.split(text)
        if parts:
            issue, rest = parts
            text = _joined(_without_our_words(issue, template), _NOTES.sub("", rest))
            break
    return text if text.strip() else request


def _without_preambles(request: str) -> str:
    preambles = _PREAMBLES.match(request)
    if preambles and preambles[0].strip():
        return request[preambles.end() :]
    return request


def _without_our_words(issue: str, template: _Template) -> str:
    """An agent that swerm runs as a command may put swerm's request into a template of its own."""
    parts = None if template is _SWERM else _SWERM.split(issue.lstrip())
    return _joined(*parts) if parts else issue


def _joined(issue: str, rest: str) -> str:
    """Blank lines around them go, but the first line of an issue keeps its indentation."""
    return "\n\n".join(filter(None, [issue.lstrip("\r\n").rstrip(), rest.strip()]))
