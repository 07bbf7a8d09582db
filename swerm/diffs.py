"""Reads diffs as agents leave them, and writes them again in one strict form.

git and GNU patch only ever see what is written here, so no stray header or second diff format can change a file that
the labeler does not know about.
"""

import codecs
import re
from dataclasses import dataclass, field, replace

_HUNK = re.compile(r"@@ -(\d+)(?:,(\d+))? \+(\d+)(?:,(\d+))? @@")
_MODE = re.compile(r"(new file|deleted file|old|new) mode (\d+)$")
_MOVE = re.compile(r"(rename|copy) (from|to) (.+)")
_BINARY_LINE = re.compile(r"(literal \d+|delta \d+|[A-Za-z][!-~]+|)$")
_NEEDS_ESCAPE = re.compile(r'["\\\x00-\x1f\x7f\ud800-\udfff]')
_QUOTED = r'"(?:[^"\\]|\\[abfnrtv"\\]|\\[0-3][0-7][0-7])*"'


class BadDiff(ValueError):
    pass


@dataclass(frozen=True)
class Hunk:
    old_start: int
    new_start: int
    lines: tuple[str, ...]
    heading: str = field(default="", compare=False)
    """What follows the second @@: the line that git takes for the start of the enclosing function."""

    def text(self) -> str:
        old_count = sum(line[0] in " -" for line in self.lines)
        new_count = sum(line[0] in " +" for line in self.lines)
        header = f"@@ -{self.old_start},{old_count} +{self.new_start},{new_count} @@"
        return "\n".join([header, *self.lines, ""])

    def reversed(self) -> "Hunk":
        opposite = {"+": "-", "-": "+"}
        lines = tuple(opposite.get(line[0], line[0]) + line[1:] for line in self.lines)
        return Hunk(self.new_start, self.old_start, lines, self.heading)


@dataclass
class Change:
    """What a diff does to one file. `old` is empty for a new file, and `new` for a deleted one."""

    old: str
    new: str
    old_mode: str = ""
    new_mode: str = ""
    move: str = ""
    hunks: list[Hunk] = field(default_factory=list)
    binary: str = ""
    index: str = ""
    stub: bool = False
    """True for `Binary files differ`, which has no content to apply."""

    @property
    def path(self) -> str:
        return self.new or self.old

    def added_text(self) -> str:
        return "\n".join(line[1:] for hunk in self.hunks for line in hunk.lines if line[0] == "+")

    def reversed(self) -> "Change":
        hunks = [hunk.reversed() for hunk in self.hunks]
        return replace(self, old=self.new, new=self.old, old_mode=self.new_mode, new_mode=self.old_mode, hunks=hunks)

    def text(self) -> str:
        old, new = _quote(f"a/{self.old or self.new}"), _quote(f"b/{self.path}")
        lines = [f"diff --git {old} {new}"]
        if not self.old:
            lines.append(f"new file mode {self.new_mode or 100644}")
        elif not self.new:
            lines.append(f"deleted file mode {self.old_mode or 100644}")
        elif self.old_mode and self.new_mode:
            lines += [f"old mode {self.old_mode}", f"new mode {self.new_mode}"]
        if self.move:
            lines += [f"{self.move} from {_quote(self.old)}", f"{self.move} to {_quote(self.new)}"]
        if self.binary:
            lines += [self.index, "GIT binary patch", self.binary, ""]
        elif self.hunks:
            lines += [f"--- {old if self.old else '/dev/null'}", f"+++ {new if self.new else '/dev/null'}"]
        return "\n".join(lines) + "\n" + "".join(hunk.text() for hunk in self.hunks)


def _quote(path: str) -> str:
    """A path as git writes it. Bytes that are not UTF-8 are surrogates in `path`, and octal escapes in the result."""

    def escape(found: re.Match[str]) -> str:
        if found[0] in '"\\':
            return f"\\{found[0]}"
        return "".join(f"\\{byte:03o}" for byte in found[0].encode(errors="surrogateescape"))

    escaped = _NEEDS_ESCAPE.sub(escape, path)
    return f'"{escaped}"' if escaped != path or re.search(r"\s", path) else path


def _unquote(text: str) -> str:
    """The path at the start of a header's text. A tab ends a path that has no quotes, and a date may follow it."""
    quoted = re.match(_QUOTED, text)
    if quoted is None:
        path, tab, _ = text.partition("\t")
        return path if tab else path.rstrip()
    return codecs.escape_decode(quoted[0][1:-1].encode())[0].decode(errors="surrogateescape")


def _path(text: str, workdir: str, prefixed: bool = True) -> str:
    text = _unquote(text)
    if text == "/dev/null":
        return ""
    if prefixed:
        text = re.sub(r"^[abciow]/", "", text)
    parts = [part for part in text.removeprefix(f"{workdir}/").split("/") if part not in ("", ".")]
    if not parts or ".." in parts or ".git" in map(str.lower, parts) or "\0" in text:
        raise BadDiff(f"it names {text!r}, which is not a file of the work tree")
    return "/".join(parts)


def _header_paths(rest: str) -> tuple[str, str]:
    """Splits `a/x b/x`, where x may hold spaces. Later header lines name the files of a rename again."""
    middle = len(rest) // 2
    if rest[middle : middle + 1] == " " and rest[2:middle] == rest[middle + 3 :]:
        return f"{rest[:middle]}\t", f"{rest[middle + 1 :]}\t"  # The tab keeps a space at the end of a name.
    found = re.fullmatch(rf'({_QUOTED}|.+?) ("?b/.+|\S+)', rest.rstrip())
    if found:
        return found[1], found[2]
    raise BadDiff(f"it has the broken header `diff --git {rest}`")


def _is_file_header(lines: list[str], at: int) -> bool:
    return lines[at].startswith("--- ") and [line[:4] for line in lines[at + 1 : at + 3]] == ["+++ ", "@@ -"]


def _read_hunk(lines: list[str], at: int, header: re.Match[str]) -> tuple[Hunk, int]:
    """Takes the lines as they stand, since agents miscount them and editors strip blank context."""
    old_left = int(header[2] or 1)
    new_left = int(header[4] or 1)
    body: list[str] = []
    while at < len(lines) and lines[at][:1] in " +-\\":
        # A hunk's last two lines can remove "-- x" and add "++ y", which looks like the next file's header.
        needs_one_of_each = (old_left, new_left) == (1, 1)
        if not needs_one_of_each and _is_file_header(lines, at):
            break
        line = lines[at] or " "
        is_complete = old_left == new_left == 0 and line[0] != "\\"
        if is_complete and (line.strip() in ("", "--") or lines[at - 1] == ""):
            break  # What follows is prose or a mail's signature.
        old_left -= line[0] in " -"
        new_left -= line[0] in " +"
        body.append(line)
        at += 1
    # Missing context would leave the same count on both sides, so unequal counts mean that changes are missing.
    lacks_changes = min(old_left, new_left) >= 0 and old_left != new_left
    if at == len(lines) and lacks_changes and body and body[-1][0] in "+-":
        raise BadDiff("it is cut short in its last hunk")
    heading = header.string[header.end() :].strip()
    return Hunk(int(header[1]), int(header[3]), tuple(body), heading), at


def parse_diff(text: str, workdir: str = "/testbed") -> list[Change]:
    """The changes in a git or unified diff. Text before, between and after them is ignored."""
    # A line of a hunk can look like a header, so only the first header says how the diff's own lines end.
    first_header = re.search(r"^\ufeff?(diff --git |\+\+\+ ).*$", text, re.M)
    if first_header and first_header[0].endswith("\r"):
        text = re.sub(r"\r(\n|$)", r"\1", text)
    lines = text.removeprefix("\ufeff").removesuffix("\n").split("\n")
    changes: list[Change] = []
    in_header = False
    at = 0
    while at < len(lines):
        line = lines[at].removesuffix("\r")
        at += 1
        hunk_header = _HUNK.match(line)
        if line.startswith("diff --git "):
            old, new = (_path(path, workdir) for path in _header_paths(line[11:]))
            changes.append(Change(old, new))
            in_header = True
        elif _is_file_header(lines, at - 1):
            old, new = _path(line[4:], workdir), _path(lines[at][4:], workdir)
            if not in_header:
                changes.append(Change(old, new))
            if not changes[-1].move:  # `diff x.orig x` names two files, and changes one.
                changes[-1].old = new if old and new else old
                changes[-1].new = new
        elif changes and hunk_header:
            hunk, at = _read_hunk(lines, at, hunk_header)
            if any(line[0] in "+-" for line in hunk.lines):
                changes[-1].hunks.append(hunk)
            in_header = False
        elif in_header and line == "GIT binary patch":
            start = at
            while at < len(lines) and _BINARY_LINE.match(lines[at]):
                at += 1
            changes[-1].binary = "\n".join(lines[start:at]).strip()
            in_header = False
        elif in_header:
            _read_header_line(changes[-1], line, workdir)
    return [c for c in changes if c.hunks or c.binary or c.stub or c.move or c.old_mode or c.new_mode]


def _read_header_line(change: Change, line: str, workdir: str) -> None:
    mode = _MODE.match(line)
    move = _MOVE.match(line)
    if mode:
        kind, value = mode.groups()
        if kind.startswith("new"):
            change.new_mode = value
        else:
            change.old_mode = value
        if kind == "new file":
            change.old = ""
        if kind == "deleted file":
            change.new = ""
    elif move:
        change.move, end, name = move.groups()
        if end == "from":
            change.old = _path(name, workdir, prefixed=False)
        else:
            change.new = _path(name, workdir, prefixed=False)
    elif line.startswith("index "):
        change.index = line
    elif line.startswith("Binary files "):
        change.stub = True
