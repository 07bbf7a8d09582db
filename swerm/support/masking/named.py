"""Judges a value by the name that it is given, as in `API_KEY=value`."""

import re

from swerm.support.masking.shapes import DJANGO_DEVELOPMENT_KEY
from swerm.support.masking.values import (
    PASSWORD_HASH,
    is_key,
    is_long_key,
    is_password,
    is_random,
    is_written_password,
    word_share,
)

_PASSWORD_NAME = re.compile(
    r"(?:passw(?:or)?d|passphrase|(?:^|(?<!first)(?<!second)_|db|pg|ssh|require|store|key)pass|^pwd|_pwd?|(?:^|_)psk)"
    r"(?P<rest>.*)"
)
KEY_OWNERS = (
    "secret|api|access|private|auth|signing|encryption|master|license|account|subscription|app|application|client"
    "|admin|service|role|shared|consumer|deploy|write|hmac|jwt|aes|fernet|storage|functions|unseal"
)
_CREDENTIAL_NAME = re.compile(
    rf"(?:(?:{KEY_OWNERS})_?key|secret"
    r"|(?<!next_)(?<!page_)(?<!public_key_)(?<!csrf_)(?<!csrf)(?<!middleware)(?<!continuation_)token|credentials?|creds|authorization"
    r"|(?:^|_)(?:auth|sessionid|phpsessid))(?P<rest>.*)"
)
# What may follow the telling word in a name that holds the secret itself, unlike `_id`, `_file` or `_hash`.
VARIANTS = "base|value|data|string|b64|base64|prod|production|live|dev|staging|old|new"
_VARIANT = re.compile(f"(?:_(?:{VARIANTS}))?_?[0-9]*")
_ENVIRONMENT_NAME = re.compile(r"[A-Z][A-Z0-9_]*")
_SECRET_SETTING = re.compile(r"_(?:KEY|SALT|PAT)$|(?:API_?KEY|SECRET|TOKEN|PASSWORD)_[A-Z0-9]+$")
_NO_SECRET_SETTING = re.compile(r"PUBLI|^GPG_KEY$|_(?:ID|HASH|SHA[0-9]*|NAME|CHARS|PATH|FILE|UR[LI]|ARN)$")
_CODE = re.compile(r"[*&@!-]*[A-Za-z_](?:[\w.]|::|(?<=environ)/)*(?:[(\[].*|[)\]:]*)", re.ASCII)
# A member through a pointer, a default, the short names of minified JavaScript, and a generic type.
_OPERATION = re.compile(
    r"[A-Za-z_][a-z_.]*(?:->|\?\?|\?\.|\|\||&&)[a-z_]{3}|(?:![01]|!?\w{1,2})\}[)}\]]|(?:[A-Z][a-z]+)+<"
)


def _kind_of(name: str) -> str:
    """What a name says that it holds: "password", "key", "perhaps a key", or "" for no secret."""
    words = re.sub(r"(?<=[a-z0-9])(?=[A-Z])|[. -]", "_", name).lower().strip("_")
    for kind, pattern in (("password", _PASSWORD_NAME), ("key", _CREDENTIAL_NAME)):
        found = pattern.search(words)
        while found:
            if _VARIANT.fullmatch(found["rest"]):
                return kind
            found = pattern.search(words, found.start() + 1)
    is_setting = _ENVIRONMENT_NAME.fullmatch(name) and not _NO_SECRET_SETTING.search(name)
    return "perhaps a key" if is_setting and _SECRET_SETTING.search(name) else ""


def _is_argument(found: re.Match[str], value: str) -> bool:
    return found.string.startswith((",", ")"), found.start("bare") + len(value))


def _is_callee(name: str) -> bool:
    is_word = len(name) >= 3 and name.strip("_").isalpha() and word_share(name) == 1
    is_method = bool(re.fullmatch(r"[a-z_]\w{2,}\.[a-z_][a-z_0-9]{3,}", name))
    return is_word or is_method or (len(name) >= 6 and not is_random(name))


def _is_code(found: re.Match[str], value: str) -> bool:
    """Whether a value without quotes is an expression: a call, an item, an attribute or a variable."""
    if value.startswith(("(", "[", "{")) or _OPERATION.match(value):
        return True
    if not _CODE.fullmatch(value):
        return False
    callee, *arguments = re.split(r"[(\[]", value)
    if arguments:
        return bool(re.search(r"[(\[][fbr]?$|[)\]][:}]?$", value)) or _is_callee(callee)
    if is_random(value):
        return False
    is_assigned_name = found.string[found.end("name")] == " " and "=" in found["sign"] and len(value) >= 16
    return _is_argument(found, value) or is_assigned_name or bool(re.search("[.:]|_[A-Za-z]", value))


def is_key_near_name(found: re.Match[str], value: str) -> bool:
    """Any syntax can stand between the group `name` and the value, so the value must be a key beyond doubt."""
    name = re.sub("(?i)(?<=key)s$", "", found["name"])
    is_telling = _kind_of(name) and not name.lower().endswith("auth")
    return bool(is_telling and re.search("[0-9]", value)) and is_long_key(value)


def is_named_secret(found: re.Match[str], value: str) -> bool:
    """`found` has the groups `name` and `sign`, and the value as `quoted` or `bare`."""
    name, sign = found["name"], found["sign"]
    kind = _kind_of(name)
    if not kind or PASSWORD_HASH.match(value) or value.startswith(DJANGO_DEVELOPMENT_KEY):
        return False
    is_bare = not found["quoted"]
    is_setting = bool(_ENVIRONMENT_NAME.fullmatch(name))
    is_in_environment = is_setting and found.string.startswith("=", found.end("name"))
    has_call_or_brackets = re.search(r"^[(\[]|\w{6}[(\[]", value)
    if is_bare and is_in_environment and kind == "password" and not has_call_or_brackets:
        is_constant = re.fullmatch(r"(?:\w+\.)?[A-Z_]+", value)
        return len(value) >= 6 and not _is_argument(found, value) and not is_constant and is_password(value)
    if is_bare and _is_code(found, value):
        return False
    if kind == "perhaps a key":
        return is_long_key(value)
    # Test reports, parsers and tokenizers use these words too.
    word = name.rpartition(".")[2].lower()
    if word == "pass" and sign != "=":
        is_in_address = found.string.endswith(":", 0, found.start("name"))
        return name.islower() and not is_in_address and bool(re.search("[0-9]", value)) and is_written_password(value)
    if word in ("token", "auth") and not is_in_environment:
        return len(value) >= 14 and is_key(value)
    if kind == "password" or word.endswith("secret") or (is_setting and "SECRET" in name):
        return is_written_password(value)
    has_digit_and_letter = re.search("[0-9]", value) and re.search("[A-Za-z]", value)
    return is_key(value) or bool(len(value) >= 12 and has_digit_and_letter and is_password(value))
