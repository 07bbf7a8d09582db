"""Tells a secret's value from the words, names and placeholders that honest code has in the same place."""

import re
from urllib.parse import unquote

Span = tuple[int, int]

_PIECE = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|[0-9]+")
SIGNS_OF_RANDOMNESS = (
    r"[A-Z][0-9]+[a-z]|[0-9][A-Z][a-z]?[A-Z0-9][a-z]|[a-z][A-Z][a-z]?[A-Z][a-z]?[A-Z0-9]|[0-9][a-z]{1,2}[A-Z]"
)
"""Runs of characters that nearly every generated key has, and few names."""
_VOWELS = frozenset("aeiouy")
_UNSPEAKABLE = re.compile(r"[^aeiouy]{5}|q[^ul]|[jvx][^aeiouycpt]|[^aeiouybn]j")
_ABBREVIATION = re.compile("cfg|cmd|csrf|css|csv|ctx|html|https?|jwt|msg|pkcs|pwd|sql|src|ss[hl]|std|str|tls|tmp|xml")
_SEGMENT = re.compile(r"(?:[a-z]{1,14}|[A-Z]{1,14}|(?:[A-Z]{1,6}+[a-z]{2,14}+)++)[0-9]{0,4}")
_CLASS_NAME = re.compile(r"(?:[A-Z][a-z]{2,14}+){2,}+|\w*(?:Key|Token|Auth|Secret)")
_TEMPLATE = re.compile(
    r"^\$[A-Za-z_]+(?:$|->)|^\$[A-Z_][A-Z0-9_]+\b|\$\{|\$\(|\{\{|^%\w+%$|%\(\w+\)|(?:^|:)%s|^\{|\{[\w.\[\]]*\}|^<.*>$|^<[a-z_-]+$"
    r"|^\[[A-Z]+\]?$|\.\.\.|…|\*\*\*|EXAMPLE|[xX]{5}"
)
_PLACEHOLDER_WORDS = re.compile(
    r"example|sample|dummy|fake|mock|test|your|placeholder|change.?(?:me|this|it)|redacted|replace|insert|invalid"
    r"|wrong|foo|not.?a.?|here$"
)
_STOCK_WORDS = re.compile(
    r"pass(?:word|wd|phrase)?|pwd?|secret|token|key|api|access|auth|admin|user(?:name)?|root|guest|postgres(?:ql)?"
    r"|mysql|redis|minio|default|super|top|some|my|new|old|bad|other|the|very|db|abc[d-l]*|xyz|asdf|tiger|foo|ba[rz]|w.rd|with|123[4-8]*"
    r"|required|optional|hidden|string|none|null|true|false|[\W_]"
)
_LOCATION = re.compile(r"[a-z]+://|arn:|~?\.{0,2}/[a-z_.-]+(?:/|$)|.*\.(?:pem|key|p12|pfx|jks|json|txt|py|ya?ml|html)$")
# A package's version, an address in memory, a pair of ports, and a regular expression.
_NOTATION = re.compile(r"[~^<>=v]{0,2}\d+\.\d+\.\d|npm:|0x[0-9a-f]{6,16}[UL]*$|\d+:\d+$|\^(?:\(\?|\[\w-\w)")
# The digits of these do not make a name such as `Ed25519PrivateKey` a secret.
_NUMBERED_TERM = re.compile(
    r"u?int(?:8|16|32|64)|(?:ed|x|curve)25519|secp\d{3}[kr]1|(?:sha|aes|rsa|hs|rs)_?(?:1|128|256|384|512|2048|4096)"
    r"|base(?:32|58|64)|oauth[12]|x509|pkcs\d\d?|[_-]v\d$|(?<=[._]password)[12]$",
    re.IGNORECASE,
)
PASSWORD_HASH = re.compile(r"\$(?:2[aby]|[156y]|argon2\w*|apr1)\$|(?:pbkdf2|argon2|bcrypt|scrypt|sha1|md5)\w*[$:]")
_ONLY_NAMES = re.compile(r"[^\W\d](?:[^\W\d]|[.:/|-])*")


def _is_word(piece: str) -> bool:
    piece = piece.lower()
    if _ABBREVIATION.fullmatch(piece):
        return True
    vowels = sum(letter in _VOWELS for letter in piece)
    return len(piece) >= 3 and vowels * 6 >= len(piece) and not _UNSPEAKABLE.search(piece)


def _is_identifier(value: str) -> bool:
    segments = re.split("[._/-]", value.lstrip("_"))
    if len(segments) == 1:
        return bool(_CLASS_NAME.fullmatch(value))
    return all(map(_SEGMENT.fullmatch, segments))


def word_share(value: str) -> float:
    """The share of a value's letters and digits that spell words, in any of the cases that code uses."""
    total = spelt = 0
    for part in re.findall("[A-Za-z0-9]+", value):
        total += len(part)
        if len(part) <= 2:
            spelt += len(part)
            continue
        pieces = _PIECE.findall(part)
        capitals = [piece for piece in pieces if piece.isupper()]
        small = [piece for piece in pieces if piece.isalpha() and not piece.isupper()]
        words = [piece for piece in small or capitals if _is_word(piece)]
        spelt += sum(map(len, words))
        # Beside whole words, a few capitals are an acronym, as in HTTPProxyAuth. Otherwise they are chance.
        if small and words == small:
            spelt += sum(len(piece) for piece in capitals if len(piece) <= 5)
    return spelt / total if total else 1.0


def is_random(value: str) -> bool:
    """Whether it looks generated, as a key does, and not written, as a name does."""
    if len(value) < 8 or not re.search("[A-Za-z]", value) or _is_identifier(value):
        return False
    share = word_share(value)
    digits_among_letters = len(re.findall("[A-Za-z][0-9]+(?=[A-Za-z])", value))
    if digits_among_letters >= 3:
        return True
    return share < (0.8 if digits_among_letters else 0.7)


def is_template(value: str) -> bool:
    """Whether it is there to be filled in, as a variable or a row of x's is."""
    return bool(_TEMPLATE.search(value))


def is_placeholder(value: str) -> bool:
    """Whether it stands for a secret: a variable, a template, or what documentation and tests write."""
    if is_template(value) or len(set(value)) < 4:
        return True
    lowered = unquote(value).lower()
    meets_password_rules = all(re.search(kind, value) for kind in ("[a-z]", "[A-Z]", "[0-9]", "[!@#$*]"))
    if len(_STOCK_WORDS.sub("", lowered)) <= 1 and not meets_password_rules:
        return True
    return bool(_PLACEHOLDER_WORDS.search(lowered)) and word_share(re.sub("[0-9]+$", "", value)) >= 0.75


def _is_something_else(value: str) -> bool:
    """Whether it is a path, a version, the name of a type or the like."""
    if _LOCATION.match(value) or _NOTATION.match(value):
        return True
    words, terms = _NUMBERED_TERM.subn("_", value)
    return bool(terms and _ONLY_NAMES.fullmatch(words)) and word_share(words) >= 0.7


def is_key(value: str) -> bool:
    return is_random(value) and not is_placeholder(value) and not _is_something_else(value)


def is_generated(value: str) -> bool:
    """For a value with little context: small letters, capitals and digits in turn, with no prefix as an id has."""
    has_every_kind = all(re.search(kind, value) for kind in ("[a-z]", "[A-Z]", "[0-9]"))
    changes_often = re.search(SIGNS_OF_RANDOMNESS, value) and len(_PIECE.findall(value)) * 3 > len(value)
    return bool(has_every_kind and changes_often) and not re.match("[a-z]{3,}[_/-]", value) and is_key(value)


def is_long_key(value: str) -> bool:
    return len(value) >= 20 and bool(re.fullmatch(r"[\w+/=:.~%-]+", value)) and is_key(value)


def is_password(value: str) -> bool:
    """For a place where nothing but a password can stand, so that words count too."""
    return not (is_placeholder(value) or _is_something_else(value) or PASSWORD_HASH.match(value))


def is_strong_password(value: str) -> bool:
    """For a place where ordinary words stand more often than a password does."""
    if not re.search("[0-9]", value):
        return len(value) >= 16 and value.isalpha() and is_key(value)
    is_name = re.fullmatch(r"[a-z0-9]+(?:[_.-][a-z0-9]+)+", value) and not is_random(value)
    return len(value) >= (10 if value.islower() else 8) and not is_name and is_written_password(value)


def is_written_password(value: str) -> bool:
    """For a string in code, which is as often a field's name, a label or a test's word."""
    if len(value) < 6 or not is_password(value):
        return False
    if _ONLY_NAMES.fullmatch(value):
        is_phrase = len(value) >= 16 and not re.search("pass|secret|token|key|_|[A-Z.]", value)
        return is_phrase or (len(value) >= 10 and is_random(value))
    return len(value) >= 7 and bool(re.search("[A-Za-z]", value))
