"""Secrets that are known by where they stand: after a telling name, in an address, or in a command's option."""

import base64
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass

from swerm.masking.named import KEY_OWNERS, VARIANTS, is_named_secret
from swerm.masking.values import Span, is_key, is_long_key, is_password, is_placeholder, is_written_password

_PASSWORD = "passw(?:or)?d|passphrase|pass|pwd|pw"
_CREDENTIAL = "secrets?|token|key|credentials?|auth|authorization|sessionid|session|sid|sig|signature|pat|salt"
_TELLING = f"(?:{_PASSWORD}|{_CREDENTIAL})"

_SENTENCE = re.compile(r"pass|\b(?:the|not|must|for|and|was|too|are|field|required)\b")

# A value is judged by its first 200 characters, which keeps the time linear.
_QUOTED = r"""(?P<quote>["'`])(?P=quote)?(?P<quoted>(?:(?!(?P=quote))\S){5,200}+)(?!\ +\w)"""
_BARE = r"""(?P<bare>[^\s"'`\\,;<>=](?:[^\s"'`\\,;<>]|[;<>](?=\w)(?![\w ]{1,30}=)){4,199}+)"""
_VALUE = f"(?:[bru]?{_QUOTED}|{_BARE})"
_NAME = r"(?<![\w.-])(?=(?P<name>[\w.-]{2,80}+))"
_REST_OF_VALUE = re.compile(r"""[^\s"'`\\,;<>]*""")


def _is_header_secret(value: str) -> bool:
    """Basic authentication encodes `user:password`, which can be a placeholder too."""
    with suppress(ValueError):
        _, colon, password = base64.b64decode(value, validate=True).decode("utf-8").partition(":")
        if colon and password:
            return not is_placeholder(password)
    return is_key(value)


@dataclass(frozen=True)
class Context:
    trigger: str
    """What the scanner looks for, in any case, in plain text or JSON. It ends a few characters into the value."""
    pattern: str
    """The value is in the group `quoted` or `bare`."""
    judge: Callable[[re.Match[str], str], bool]
    spans_lines: bool = False

    def secrets(self, text: str) -> Iterator[Span]:
        masked_to = 0
        for found in re.finditer(self.pattern, text, re.ASCII):
            group = "quoted" if found.groupdict().get("quoted") else "bare"
            start, end = found.span(group)
            value = found[group]
            if group == "bare":
                value = _without_what_follows(value)
            is_mask = text.startswith("[MASKED", start) or text.endswith("[MASKED ", 0, found.start())
            if start >= masked_to and value and not is_mask and self.judge(found, value):
                masked_to = start + len(value)
                if len(value) == 200:
                    rest = _REST_OF_VALUE.match(text, end)
                    masked_to = rest.end() if rest else end
                yield start, masked_to


def _without_what_follows(value: str) -> str:
    """Drops the next parameter of a query, and a full stop or bracket that closes the text around the value."""
    value = re.split(r"&[a-z_-]{2,30}=", value, maxsplit=1)[0]
    return value if re.search(r"[(\[{]", value) else value.rstrip(".)]}")


def _by_value(judge: Callable[[str], bool]) -> Callable[[re.Match[str], str], bool]:
    return lambda found, value: judge(value)


# In a trigger, quotes can be escaped, and colour codes can stand between the parts.
_GAP = r"""(?:[\\"'` \t\]]|\\t|(?:\x1b|\\u001b|\\x1b|\\033|\\e)\[[0-9;]*[mK])*"""
_START = r"""[^\s"'\\,;][^\s,]{4}"""
_WORDS = r"""(?:(?:[^\n\\]|\\+["'])* )?"""
_SUFFIX = f"(?:[_-]?(?:{VARIANTS})|(?-i:_[A-Z]+))?_?[0-9]*"
_STRONG = (
    f"(?:{_PASSWORD}|secret|token|(?:{KEY_OWNERS})[_.-]?key|(?-i:_KEY|_PAT|_SALT)|credentials?|auth|authorization"
    f"|sessionid){_SUFFIX}"
)
_SIGN = r"""["'`\] \t]{0,40}(?P<sign>(?::\ ?\w{3,12}\ )?=(?!=)>?|:=?)[ \t]{0,40}"""

CONTEXTS = [
    # NAME=value, name: "value", env["NAME"] = "value" and their like.
    Context(
        rf"{_STRONG}{_GAP}(?:: ?\w+ =|[:=]|:=|=>){_GAP}{_START}",
        rf"{_NAME}(?=[\w.-]*?(?i:{_TELLING}))(?P=name)(?={_SIGN}{_VALUE})",
        is_named_secret,
    ),
    # setenv("NAME", "value"), and a default as in getenv("NAME", "value").
    Context(
        rf"""(?:password|_pass|secret|token|[_-]key|apikey)\\*["'], ?\\*["']{_START}""",
        rf"""\w\(\ ?["']+{_NAME}(?P=name)["']+(?P<sign>,)\ *(?={_QUOTED})""",
        is_named_secret,
    ),
    # --password value, ENV NAME value, `aws configure set name value`, and lines of .netrc and redis.conf.
    Context(
        r"""(?:[_-](?:password|token|key|secret)|login \S+(?:\s|\\+n)+password|requirepass) +\\*["']?[^\s\\]{6}""",
        r"(?:(?<![\w-])--|\b(?:ENV|set|setenv|define)\ |\blogin\ \S{1,80}\s{1,12}(?=password\ )|\b(?=requirepass\ ))"
        rf"(?P<name>[\w.-]{{2,80}}+)(?P<sign>\ )\ {{0,12}}(?!-)(?={_VALUE})",
        is_named_secret,
        spans_lines=True,
    ),
    # <password>value</password>, key="Name" value="value", and a name and its value on two lines of YAML.
    Context(
        r"""(?:password|secret|token|key)(?:>[^\s\\]{5}|(?:[\s\\"',+-]|\\[nr])+value[\\"']*[:=])""",
        rf"""(?:(?<!:)<|\b(?:name|key|Name)["']{{0,2}}[:=]\ ?["']{{0,2}})(?P<name>[\w.-]{{2,80}}+)"""
        rf"""(?P<sign>>|["',]{{0,3}}[\s+-]{{1,60}}["']{{0,2}}[vV]alue["']{{0,2}}[:=]\ ?)(?={_VALUE})""",
        is_named_secret,
        spans_lines=True,
    ),
    # A password in an address.
    Context(
        r"""://[^\s/:@"]*:[^\s"]{3,}@""",
        r"""://[^\s/:@"']{0,100}+:(?![0-9]{1,5}/)(?=(?P<bare>[^\s"'\\]{3,150})@[\w\[$\{])""",
        _by_value(is_password),
    ),
    # A token in place of an address's user, and a key in its query.
    Context(
        r"://\w{20,}[:@]|[?&](?:key|sig|signature|x-amz-signature|code)=[\w%+/-]{16}",
        r"(?:://(?=\w{20,200}+(?:@|:x-oauth-basic@|:@))|[?&](?i:key|sig|signature|x-amz-signature|code)=)"
        r"(?=(?P<bare>[\w%+/=-]{20,200}))",
        _by_value(is_long_key),
    ),
    # The value of an Authorization header, and a session's cookie.
    Context(
        rf"(?:bearer|basic|authorization{_GAP}[:=,]{_GAP}\w+) {_GAP}[\w+/.~-]{{12}}|(?:session|sid)=[\w%.:-]{{16}}",
        r"""(?:\b(?i:bearer)\ +|(?i:authorization)["'\]\ ]{0,12}[:=,]["'\ ]{0,12}\w{3,12}\ +"""
        r"|\bBasic\ (?=[\w+/]{12,200}+=)"
        r"|\b(?i:j?session|sid|\w{1,20}_session)=)(?=(?P<bare>[\w+/.~%:=-]{12,200}))",
        _by_value(_is_header_secret),
    ),
    # The password options of common commands.
    Context(
        r"(?:mysql\w*|mariadb|sshpass|login|redis-cli|mongo\w*|sqlcmd|curl) "
        rf"{_WORDS}(?:-[pau]|--user)[ =]?{_GAP}\S{{5}}",
        r"(?:\b(?:mysql\w{0,5}|mariadb)\ (?:[^\n|;]{0,150}?\ )?-p"
        r"|\b(?:sshpass|(?:docker|podman|az|oc|registry)\ login|mongo\w{0,7}|sqlcmd)\ (?:[^\n|;]{0,150}?\ )??-[pP]\ ?"
        r"|\bredis-cli\ (?:[^\n|;]{0,150}?\ )?-a\ "
        r"""|\bcurl\ (?:[^\n|;]{0,150}?\ )?(?:-u|--user)[\ =]?["']{0,2}[^\s:"']{0,80}:)"""
        rf"(?={_VALUE})",
        _by_value(is_password),
    ),
    # A password in SQL or in the address of a database in Go, a key given to a login, and a value on a line of its own.
    Context(
        r"""(?:password|identified by) \\*'|@tcp\(|wandb login |(?:key|token|secret) = \((?:\s|\\+n)+[+\\"']""",
        r"""(?:(?i:(?:with|encrypted|login)\ password|identified\ by)\ (?=')"""
        r"|\w:(?=[^\s:]{6,80}@tcp\()|\bwandb\ login\ "
        r"""|(?:API_KEY|SECRET_KEY|_TOKEN|_SECRET)\ =\ \([\s+]{1,40}(?=["']))"""
        rf"(?={_QUOTED}|(?P<bare>[^\s'\"]{{6,80}}?(?=@tcp\()|\w{{20,200}}))",
        _by_value(is_written_password),
        spans_lines=True,
    ),
    # A phrase of four words or more.
    Context(
        rf"(?:{_PASSWORD}){_GAP}[:=]{_GAP}[a-z]+ [a-z]+ [a-z]+ [a-z]",
        r"""(?i:passw(?:or)?d|passphrase|_pass)["'\]\ ]{0,4}[:=]\ ?["']{1,2}"""
        r"""(?P<quoted>[a-z]{3,12}(?:\ [a-z]{3,12}){3,9})["']""",
        _by_value(lambda value: is_password(value) and not _SENTENCE.search(value)),
    ),
    # A user and a password as arguments, and a key that a sentence gives away.
    Context(
        rf"""(?:auth ?= ?|auth|\.login)\([^\s,]+, ?\\*["']{_START}|(?:password|key|token|secret) is:? {_GAP}{_START}""",
        rf"""(?:(?:\bauth\ ?=\ ?|Auth|\.login)\([^\s,]{{1,80}},\ ?(?=["'])"""
        rf"|(?i:password|api\ key|access\ key|token|secret)\ is:?\ )(?={_VALUE})",
        _by_value(lambda value: bool(re.search("[0-9]", value)) and len(value) >= 10 and is_key(value)),
    ),
]
