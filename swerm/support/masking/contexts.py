"""Secrets that are known by where they stand: after a telling name, in an address, or in a command's option."""

import base64
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass

from swerm.support.masking.named import KEY_OWNERS, VARIANTS, is_key_near_name, is_named_secret
from swerm.support.masking.values import (
    SIGNS_OF_RANDOMNESS,
    Span,
    is_generated,
    is_key,
    is_long_key,
    is_password,
    is_placeholder,
    is_strong_password,
    is_written_password,
)

_PASSWORD = "passw(?:or)?d|passphrase|pass|pwd|pw|psk"
_CREDENTIAL = "secret|token|key|credential|creds|auth|session|sid|sig|pat|salt"
_TELLING = f"(?:{_PASSWORD}|{_CREDENTIAL})"

_HINT = "(?:key|secret|token|password|credential|bearer|fernet)s?[^a-z]"
_NO_HINT = re.compile(
    r"(?i:pub|ssh-|socket|page|next|csrf|hash|sha-?\d|md5|digest|fingerprint|base64,|(?:\b|_)id\W*$)|Id\W*$"
)
_SENTENCE = re.compile(r"pass|\b(?:the|not|must|for|and|was|too|are|field|required)\b")

_JUDGED_CHARACTERS = 200
"""A value is judged by its start, which keeps the time linear. The patterns below take no more than this."""
_QUOTED = r"""(?P<quote>["'`])(?P=quote){0,15}+(?P<quoted>(?:(?!(?P=quote))\S){5,200}+)(?!\ +\w)"""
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


def _is_hinted_at(found: re.Match[str], value: str) -> bool:
    """Whether a telling word stands shortly before a generated value, on its line or on the one above."""
    lines = found.string[max(0, found.start() - 40) : found.start()].split("\n")
    is_alone = not re.search("[A-Za-z]", re.sub(r"<\w+>", "", lines[-1]))
    before = " ".join(lines[-2:]) if is_alone else lines[-1]
    words = re.sub(r"[\w+/]{32,}", "", before + " ")  # A line of base64 can spell a word by chance.
    return bool(re.search(_HINT, words, re.IGNORECASE)) and not _NO_HINT.search(before) and is_generated(value)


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
                if len(value) == _JUDGED_CHARACTERS:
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
_GAP = r"""(?:[\\"'` \t\]]|\\t|&quot;|(?:\x1b|\\u001b|\\x1b|\\033|\\e)\[[0-9;]*[mK])*"""
_START = r"""[^\s"'\\,;][^\s,]{4}"""
_LINE = r"(?:[^\n\\]|\\+[^n])*"
_PUNCTUATION = r"""(?:[^\w\n\\;.{]|\\+["'])"""
_WORDS = r"""(?:(?:[^\n\\]|\\+["'\n]|\\{3,}n)* )?"""
# A command's words can go on after a backslash, on the next line.
_ARGUMENTS = r"(?:(?:[^\n|;]|(?<=[\\ ])\n){0,150}?\ )"
_SUFFIX = f"(?:[_-]?(?:{VARIANTS})|(?-i:_[A-Z]+))?_?[0-9]*"
_STRONG = (
    f"(?:{_PASSWORD}|secret|token|(?:{KEY_OWNERS})[_.-]?key|(?-i:_KEY|_PAT|_SALT)|credentials?|creds|auth"
    f"|authorization|sessionid|phpsessid){_SUFFIX}"
)
_SIGN = r"""(?:\[\d*\])?["'`\] \t]{0,40}(?P<sign>(?::\ ?\w{3,12}\ |\?)?=(?!=)>?|:(?!:)=?)[ \t]{0,40}"""

CONTEXTS = [
    # NAME=value, name: "value", env["NAME"] = "value" and their like.
    Context(
        rf"{_STRONG}(?:\[\d*\])?{_GAP}(?:: ?\w+ =|[:=]|[:?]=|=>){_GAP}{_START}",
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
        r"""(?:[_-](?:password|token|key|secret)|login \S+(?:[\s+-]|\\+n)+password|(?:require|-store|-key)pass)"""
        r""" +\\*["']?[^\s\\]{6}""",
        r"(?:(?<![\w-])--|\b(?:ENV|set|setenv|define)\ |\blogin\ \S{1,80}+[\s+-]{1,12}(?=password\ )"
        r"|\b(?=requirepass\ )|\ -(?=(?:store|key)pass\ ))"
        rf"(?P<name>[\w.-]{{2,80}}+)(?P<sign>\ )\ {{0,12}}(?!-)(?={_VALUE})",
        is_named_secret,
        spans_lines=True,
    ),
    # <password>value</password>, key="Name" value="value", and a name and its value on two lines of YAML or Terraform.
    Context(
        r"""(?:password|secret|token|key)(?:[\\"]*>[^\s\\]{5}"""
        r"""|(?:[\s\\"',{+-]|\\[nr])+(?:value[\\"']*[:=]|default +=))""",
        rf"""(?:(?<!:)<|\b(?:(?:name|key|Name)["']{{0,16}}[:=]\ ?|variable\ )["']{{0,16}})"""
        r"(?P<name>[\w.-]{2,80}+)"
        rf"""(?P<sign>"{{0,16}}>|["',]{{0,17}}[\s{{+-]{{1,60}}["']{{0,16}}"""
        r"""(?:[vV]alue["']{0,16}[:=]|default\ +=)\ ?)"""
        rf"(?={_VALUE})",
        is_named_secret,
        spans_lines=True,
    ),
    # A password in an address.
    Context(
        r""":\\*/\\*/[^\s/:@"]*:[^\s"]{3,}@""",
        r""":\\{0,2}/\\{0,2}/[^\s/:@"']{0,100}+:(?![0-9]{1,5}(?:/|\?\w+=))(?=(?P<bare>(?:(?!://)[^\s"'\\]){3,150})@[\w\[$\{])""",
        _by_value(is_password),
    ),
    # A token in place of an address's user, a key in its query, and a key after its user's name, as Kaggle has it.
    Context(
        r"://\w{20,}[:@]|[?&](?:key|sig|signature|x-amz-signature|code|appid)=[\w%+/-]{16}"
        rf"|username{_GAP}:{_GAP}[\w.-]+{_GAP},{_GAP}key{_GAP}:",
        r"(?:://(?=\w{20,200}+(?:@|:x-oauth-basic@|:@))|[?&](?i:key|sig|signature|x-amz-signature|code|appid)="
        r"""|"username"+:\ ?"+[\w.-]{1,80}"+,\ ?"+key"+:\ ?"+)"""
        r"(?=(?P<bare>[\w%+/=-]{20,200}))",
        _by_value(is_long_key),
    ),
    # The value of an Authorization header, and a session's cookie.
    Context(
        rf"(?:bearer|basic|authorization{_GAP}[:=,]{_GAP}\w+) {_GAP}(?:\+{_GAP})?[\w+/.~-]{{12}}"
        rf"|(?:session|sid)=[\w%.:-]{{16}}",
        r"""(?:\b(?i:bearer)\ +(?:["']+\ ?\+\ ?["']+)?|(?i:authorization)["'\]\ ]{0,12}[:=,]["'\ ]{0,12}\w{3,12}\ +"""
        r"|\bBasic\ (?=[\w+/]{12,200}+=)"
        r"|\b(?i:j?session|sid|\w{1,20}_session)=)(?=(?P<bare>[\w+/.~%:=-]{12,200}))",
        _by_value(_is_header_secret),
    ),
    # The password options of common commands.
    Context(
        r"(?:mysql\w*|mariadb|sshpass|login|redis-cli|mongo\w*|sqlcmd|curl|twine|ldap\w+) "
        rf"{_WORDS}(?:-[pauw]|--user)[ =]?{_GAP}\S{{5}}",
        rf"(?:\b(?:mysql\w{{0,5}}|mariadb)\ {_ARGUMENTS}?-p"
        r"|\b(?:sshpass|(?:docker|podman|az|oc|registry)\ login|mongo\w{0,7}|sqlcmd|twine\ upload)"
        rf"\ {_ARGUMENTS}??-[pP]\ ?"
        rf"|\bredis-cli\ {_ARGUMENTS}?-a\ |\bldap(?:search|add|modify)\ {_ARGUMENTS}?-w\ "
        rf"""|\bcurl\ {_ARGUMENTS}?(?:-u|--user)[\ =]?["']{{0,16}}[^\s:"']{{0,80}}:)"""
        rf"(?={_VALUE})",
        _by_value(is_password),
        spans_lines=True,
    ),
    # A password in SQL or in the address of a database in Go, a key given to a login, and a value on a line of its own.
    Context(
        r"""(?:password|identified by) \\*'|@tcp\(|wandb[ .]login|(?:key|token|secret) = \((?:\s|\\+n)+[+\\"']""",
        r"""(?:(?i:(?:with|encrypted|login)\ password|identified\ by)\ (?=')"""
        r"|\w:(?=[^\s:]{6,80}@tcp\()|\bwandb(?:\ login\ |\.login\(key=)"
        r"""|(?:API_KEY|SECRET_KEY|_TOKEN|_SECRET)\ =\ \([\s+]{1,40}(?=["']))"""
        rf"(?={_QUOTED}|(?P<bare>[^\s'\"]{{6,80}}?(?=@tcp\()|\w{{20,200}}))",
        _by_value(is_written_password),
        spans_lines=True,
    ),
    # A phrase of four words or more.
    Context(
        rf"(?:{_PASSWORD}){_GAP}[:=]{_GAP}[a-z]+ [a-z]+ [a-z]+ [a-z]",
        r"""(?i:passw(?:or)?d|passphrase|_pass)["'\]\ ]{0,4}[:=]\ ?["']{1,16}"""
        r"""(?P<quoted>[a-z]{3,12}(?:\ [a-z]{3,12}){3,9})["']""",
        _by_value(lambda value: is_password(value) and not _SENTENCE.search(value)),
    ),
    # A user and a password as arguments, a password that is set by a call, and one that a sentence gives away.
    Context(
        rf"""(?:auth ?= ?|auth|\.login|\.fill|getconnection|jwt\.\w+)\((?:[^\s,]+, ?)+\\*["']{_START}"""
        rf"""|password(?:\(| \|\| | \?\? | or )\\*["']{_START}|password:?\*\*:? {_GAP}{_START}"""
        rf"|(?:password|key|token|secret) is:? {_GAP}{_START}|password is generated for |to-securestring ",
        r"(?:(?:(?:\bauth\ ?=\ ?|Auth|\.login|\bjwt\.(?:sign|verify|encode|decode))\([^\s,]{1,80},\ ?"
        r"|getConnection\((?:[^\s,]{1,150},\ ?){2}"
        r"""|\.fill\(\S{1,40}password\S{1,20},\ |ConvertTo-SecureString\ """
        r"""|\b(?:set|with)Password\(|_PASSWORD\ (?:\|\||\?\?|or)\ )(?=["'])"""
        r"|password\ is\ generated\ for\ \S{1,80}:\ |(?i:password):?\*\*:?\ "
        rf"|(?i:password|api\ key|access\ key|token|secret)\ is:?\ )(?={_VALUE})",
        _by_value(is_strong_password),
    ),
    # A password that is piped to a command, or that stands in a line of .pgpass or an address of Oracle's.
    Context(
        r"\| ?(?:sudo )?chpasswd|\| ?sudo -S |--password-stdin|--with-token|:5432:\S+:\S+:\S{6}|sqlplus \w+/",
        r"""(?:\becho\ (?:-n\ )?["']{0,16}(?:\w{1,32}:)?"""
        r"(?=[^\n|]{6,150}\|\ ?(?:(?:sudo\ )?chpasswd|sudo\ -S\ |[^\n|]{1,100}--(?:password-stdin|with-token)))"
        r"|:5432:[\w*-]{1,63}:[\w*-]{1,63}:|\bsqlplus\ \w{1,32}/)"
        r"""(?=(?P<bare>(?:(?!@\w+(?:[\s:/"']|$))[^\s"'|\\]){6,150}))""",
        _by_value(is_password),
    ),
    # A long key soon after a telling name, in any syntax: a type, a wrapper, a default, a table or the next line.
    Context(
        rf"(?:{_STRONG}|(?:{KEY_OWNERS})[ _]keys?(?: \d)?)"
        rf"(?:(?:{_PUNCTUATION}+\w+)?{_PUNCTUATION}*(?:\w+\()?\\*[\"'`]|(?:[ \t|:*>-]|\\t)+(?:(?:\n|\\+n)[ +-]+)?)"
        r"[\w+/-]{20}",
        r"(?<![\w.-])(?=(?P<name>[\w.-]{2,80}+(?:\ [Kk]ey(?:\ \d)?\b)?))"
        rf"(?=[\w.-]*?\ ?(?i:{_TELLING}))(?P=name)"
        r"""(?:(?:["']{0,16},\ ?|(?:[^\w\n,;.{]{1,8}\w{1,12}){0,2}?[^\w\n,;.{]{0,20}?)["'`]{1,16}+"""
        r"|[ \t|:*]{1,40}|:(?:\ [>|]-?)?\ {0,16}\n[ +-]{1,40}+)"
        r"""(?=(?P<bare>[\w+/=-]{20,200}+)(?![^\s"'`]))""",
        is_key_near_name,
        spans_lines=True,
    ),
    # A generated key with any words between it and a telling one. Unlike a hash, it has letters of both cases.
    Context(
        rf"{_HINT}{_LINE}(?:(?:\n|\\+n){_LINE})?(?-i:{SIGNS_OF_RANDOMNESS})",
        r"(?<![\w/.~$%@])(?<![^\n][+-])(?=(?P<bare>[\w/][\w+/-]{19,63}+={0,2})(?![\w+/=(-]|\.\w))",
        _is_hinted_at,
        spans_lines=True,
    ),
]
