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
        old, new = (sum(line[0] in kinds for line in self.lines) for kinds in (" -", " +"))
        return f"@@ -{self.old_start},{old} +{self.new_start},{new} @@\n" + "".join(f"{x}\n" for x in self.lines)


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
        swap = {"+": "-", "-": "+"}
        hunks = [
            Hunk(h.new_start, h.old_start, tuple(swap.get(x[0], x[0]) + x[1:] for x in h.lines)) for h in self.hunks
        ]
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
    if found := re.fullmatch(rf'({_QUOTED}|.+?) ("?b/.+|\S+)', rest.rstrip()):
        return found[1], found[2]
    raise BadDiff(f"it has the broken header `diff --git {rest}`")


def _is_file_header(lines: list[str], at: int) -> bool:
    return [line[:4] for line in lines[at : at + 3]] == ["--- ", "+++ ", "@@ -"]


def _read_hunk(lines: list[str], at: int, header: re.Match[str]) -> tuple[Hunk, int]:
    """Takes the lines as they stand, since agents miscount them and editors strip blank context."""
    old, new = int(header[2] or 1), int(header[4] or 1)
    body: list[str] = []
    while at < len(lines) and lines[at][:1] in " +-\\" and not (_is_file_header(lines, at) and (old, new) != (1, 1)):
        line = lines[at] or " "
        if old == new == 0 and line[0] != "\\" and (line.strip() in ("", "--") or lines[at - 1] == ""):
            break  # The hunk is complete, and what follows is prose or a mail's signature.
        old, new = old - (line[0] in " -"), new - (line[0] in " +")
        body.append(line)
        at += 1
    if at == len(lines) and min(old, new) >= 0 and old != new and body and body[-1][0] in "+-":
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
        line, at = lines[at].removesuffix("\r"), at + 1
        if line.startswith("diff --git "):
            old, new = (_path(path, workdir) for path in _header_paths(line[11:]))
            changes.append(Change(old, new))
            in_header = True
        elif _is_file_header(lines, at - 1):
            old, new = _path(line[4:], workdir), _path(lines[at][4:], workdir)
            if not in_header:
                changes.append(Change(old, new))
            if not changes[-1].move:  # `diff x.orig x` names two files, and changes one.
                changes[-1].old, changes[-1].new = old and (new or old), new
        elif changes and (header := _HUNK.match(line)):
            hunk, at = _read_hunk(lines, at, header)
            if any(line[0] in "+-" for line in hunk.lines):
                changes[-1].hunks.append(hunk)
            in_header = False
        elif in_header and line == "GIT binary patch":
            start = at
            while at < len(lines) and _BINARY_LINE.match(lines[at]):
                at += 1
            changes[-1].binary, in_header = "\n".join(lines[start:at]).strip(), False
        elif in_header:
            _read_header_line(changes[-1], line, workdir)
    return [c for c in changes if c.hunks or c.binary or c.stub or c.move or c.old_mode or c.new_mode]


def _read_header_line(change: Change, line: str, workdir: str) -> None:
    if found := _MODE.match(line):
        setattr(change, "new_mode" if found[1].startswith("new") else "old_mode", found[2])
        change.old = "" if found[1] == "new file" else change.old
        change.new = "" if found[1] == "deleted file" else change.new
    elif found := _MOVE.match(line):
        change.move = found[1]
        setattr(change, "old" if found[2] == "from" else "new", _path(found[3], workdir, prefixed=False))
    elif line.startswith("index "):
        change.index = line
    elif line.startswith("Binary files "):
        change.stub = True
