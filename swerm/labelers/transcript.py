"""Separates what our scripts report with `say` from what the programs that they start print."""

import base64
from dataclasses import dataclass, field


@dataclass
class Transcript:
    reports: dict[str, list[str]] = field(default_factory=dict)
    """By the first word of a report, the rest of its line, once for each time that it was said."""
    log: str = ""
    """All that was printed apart from the reports."""
    test_log: str = ""
    """The part of the log that the test command printed."""

    def __contains__(self, word: str) -> bool:
        return word in self.reports

    def all(self, word: str) -> list[str]:
        return self.reports.get(word, [])

    def last(self, word: str) -> str:
        return self.reports.get(word, [""])[-1]

    def data(self, word: str, position: int = -1) -> bytes:
        """What `say_bytes` reported, or nothing if the limit on output cut it."""
        try:
            return base64.b64decode(self.reports.get(word, [""])[position])
        except ValueError:
            return b""


def read_transcript(output: bytes, mark: str) -> Transcript:
    """A report is a line that begins with the mark."""
    opening, *sections = output.decode(errors="replace").split(f"\n{mark} ")
    transcript = Transcript(log=opening)
    for section in sections:
        report, _, printed = section.partition("\n")
        word, _, rest = report.partition(" ")
        # Notes that come before the candidate patch are about the task's own patches.
        if word != "note" or "candidate" in transcript:
            transcript.reports.setdefault(word, []).append(rest)
        transcript.log += printed
        if word == "tests":
            transcript.test_log += printed
    return transcript
