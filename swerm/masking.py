"""Masks provider keys, tokens and private keys. Each pattern needs a provider's prefix or a telling name."""

import re
import threading
from functools import cache
from typing import Any

MASK = "[MASKED SECRET]"

_TOKENS = [
    r"sk-(?:ant|proj|svcacct|admin|or)-[A-Za-z0-9_-]{24,}",
    r"sk-[A-Za-z0-9]{32,}",
    r"[sr]k_live_[A-Za-z0-9]{20,}",
    r"gh[pousr]_[A-Za-z0-9]{36,}",
    r"github_pat_[A-Za-z0-9_]{50,}",
    r"glpat-[A-Za-z0-9_-]{20,}",
    r"hf_[A-Za-z0-9]{34,}",
    r"(?:gsk_|xai-|pplx-)[A-Za-z0-9]{40,}",
    r"nvapi-[A-Za-z0-9_-]{50,}",
    r"npm_[A-Za-z0-9]{36,}",
    r"pypi-AgE[A-Za-z0-9_-]{50,}",
    r"xox[abprs]-[0-9]+-[A-Za-z0-9-]{16,}",
    r"AIza[A-Za-z0-9_-]{35}",
    r"ya29\.[A-Za-z0-9_-]{40,}",
    r"A[KS]IA[A-Z0-9]{16}\b",
    r"eyJ[A-Za-z0-9_-]{10,}\.eyJ[A-Za-z0-9_-]{10,}\.[A-Za-z0-9_-]{20,}",
]
_NAMES = r"(?:_API_KEY|_api_key|_ACCESS_KEY|_access_key|_TOKEN|_SECRET_KEY|Bearer )"
_NAMED = rf"""(?P<name>{_NAMES}[\\"' :=]{{0,8}})(?=[A-Za-z/+]*[0-9])[A-Za-z0-9/+]{{32,}}"""
_KEY_START = r"-----BEGIN [A-Z ]{0,20}PRIVATE KEY(?: BLOCK)?-----"
# A key can be cut off, numbered by `cat -n` or part of a diff: take each following line that holds a run of base64.
_PRIVATE_KEY = (
    rf"{_KEY_START}(?:[^\n]{{0,8}}\n[^\n]{{0,16}}(?:Proc-Type|DEK-Info)[^\n]*)*"
    r"""(?:(?:\\[nrt]|[\s\d"'+:|-]){0,40}[A-Za-z0-9+/=]{40,})+"""
    r"(?:[\s\S]{0,100}?-----END [A-Z ]{0,20}PRIVATE KEY(?: BLOCK)?-----)?"
)
# An escaped line end, as in the JSON of a tool call, is a word boundary too.
_SECRET = re.compile(rf"(?:(?<![A-Za-z0-9])|(?<=\\[nt]))(?:{'|'.join(_TOKENS)})|{_NAMED}|{_PRIVATE_KEY}")
_SUSPECT = "|".join([*_TOKENS, rf"""{_NAMES}[\\"' :=]{{0,12}}[A-Za-z0-9/+]{{32}}""", _KEY_START]).replace(r"\b", "")
_scanning = threading.Lock()


@cache
def _scanner() -> Any:
    import hyperscan

    scanner = hyperscan.Database()
    scanner.compile([_SUSPECT.encode()], flags=hyperscan.HS_FLAG_SINGLEMATCH)
    return scanner


def may_hold_secret(data: bytes) -> bool:
    """A quick first look. Hyperscan reads all patterns in one pass, at about a gigabyte a second."""
    hits: list[object] = []
    with _scanning:
        _scanner().scan(data, lambda *hit: hits.append(hit))
    return bool(hits)


def mask(text: str) -> str:
    def replace(found: re.Match[str]) -> str:
        # Amazon's documentation keys are in many test suites.
        return found[0] if "EXAMPLE" in found[0] else (found["name"] or "") + MASK

    return _SECRET.sub(replace, text) if may_hold_secret(text.encode()) else text
