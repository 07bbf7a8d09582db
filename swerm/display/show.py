"""One trajectory: in about a screen, whole, or as the verifier reads it."""

from swerm.display.console import say
from swerm.prompt import Renderer
from swerm.prompt.issue import issue_text
from swerm.records import Message, Trajectory
from swerm.stages.show import Shown

ISSUE_LINES = 10
LAST_STEPS = 3
STEP_LINES = 5
PATCH_LINES = 30
LOG_LINES = 8
FAILING_TESTS = 5
LINE_CHARS = 200

_LABEL_WORDS = {True: "resolved", False: "unresolved", None: "none"}


def _excerpt(text: str, most_lines: int, *, from_end: bool = False) -> str:
    """The first lines of a text, or its last, with a note of how many are left out."""
    lines = text.strip("\r\n").splitlines()
    kept = lines[-most_lines:] if from_end else lines[:most_lines]
    kept = [line if len(line) <= LINE_CHARS else f"{line[:LINE_CHARS]} [...]" for line in kept]
    if len(lines) > most_lines:
        kept.insert(0 if from_end else len(kept), f"[{len(lines) - most_lines:,} more lines]")
    return "\n".join(kept)


def _section(title: str, text: str) -> None:
    say(f"\n== {title}\n{text}")


def _text_of(message: Message, *, with_reasoning: bool) -> str:
    parts = [f"(reasoning) {message.reasoning}"] if with_reasoning and message.reasoning else []
    parts.append(message.content)
    parts += (f"{call.name} {call.arguments}" for call in message.tool_calls)
    return "\n".join(parts).strip()


def _patch_of(trajectory: Trajectory) -> str:
    if trajectory.patch is None:
        return "(not recorded)"
    return trajectory.patch or "(empty)"


def _show_origin(trajectory: Trajectory) -> None:
    scaffold = f"{trajectory.scaffold} {trajectory.scaffold_version}".strip() or "an unknown scaffold"
    steps = sum(message.role == "assistant" for message in trajectory.messages)
    say(
        f"{trajectory.id}: {trajectory.instance_id} ({trajectory.source}), by {trajectory.policy} in {scaffold}; "
        f"{steps:,} steps; {trajectory.exit_status or 'exit unknown'}"
    )


def _show_whole(shown: Shown) -> None:
    _section("task", shown.trajectory.task)
    for message in shown.trajectory.messages:
        _section(message.role, _text_of(message, with_reasoning=True))
    _section("patch", _patch_of(shown.trajectory))
    if shown.verdict:
        _section("test log", shown.verdict.log.strip())


def _show_excerpts(shown: Shown) -> None:
    messages = shown.trajectory.messages
    _section("issue", _excerpt(issue_text(shown.trajectory.task), ISSUE_LINES))
    if len(messages) > LAST_STEPS:
        say(f"\n[{len(messages) - LAST_STEPS:,} earlier messages]")
    for message in messages[-LAST_STEPS:]:
        _section(message.role, _excerpt(_text_of(message, with_reasoning=False), STEP_LINES))
    _section("patch", _excerpt(_patch_of(shown.trajectory), PATCH_LINES))
    if shown.verdict:
        _section("test log", _excerpt(shown.verdict.log, LOG_LINES, from_end=True))


def _verdict_lines(shown: Shown, whole: bool) -> list[str]:
    lines = []
    if shown.verdict:
        lines.append(f"Ours: {shown.verdict.state}; {shown.verdict.reason}")
        failing = "\n".join(f"Fails: {test}" for test in shown.verdict.failed)
        if failing:
            lines.append(failing if whole else _excerpt(failing, FAILING_TESTS))
        lines += shown.verdict.notes
    elif shown.ours is not None:
        lines.append(f"Ours: {_LABEL_WORDS[shown.ours]}")
    lines.append(f"Published: {_LABEL_WORDS[shown.published]}")
    lines += (f"flag: {flag}" for flag in shown.flags)
    if shown.trajectory.left_out:
        lines.append(f"Left out of the patch: {', '.join(shown.trajectory.left_out)}")
    if shown.trajectory.cut_short:
        lines.append(f"It cannot be a negative: {shown.trajectory.cut_short}")
    return lines


def show_trajectory(shown: Shown, *, whole: bool) -> None:
    _show_origin(shown.trajectory)
    if whole:
        _show_whole(shown)
    else:
        _show_excerpts(shown)
    _section("verdict", "\n".join(_verdict_lines(shown, whole)))
    if not whole:
        say("\n--all shows everything.")


def show_prompt(trajectory: Trajectory) -> None:
    say("\n\n".join(f"== {message['role']}\n{message['content']}" for message in Renderer().render(trajectory)))
