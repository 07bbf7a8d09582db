"""Secrets that are known by their shape alone: a provider's prefix, or a private key's armour."""

import re
from collections.abc import Iterator

from swerm.support.masking.values import Span, is_placeholder, is_random, is_template

_ALNUM = "[A-Za-z0-9]"
_URL_SAFE = "[A-Za-z0-9_-]"
_BASE64 = "[A-Za-z0-9+/=_-]"
_DOTTED = "[A-Za-z0-9_.-]"
_HEX = "[a-f0-9]"

DJANGO_DEVELOPMENT_KEY = "django-insecure-"

# Each token is a prefix, the alphabet of what follows, and its least length.
_TOKENS = [
    # Providers of models and of tools for them.
    ("sk-", _URL_SAFE, 20),
    ("(?:gsk_|xai-|pplx-|csk-|r8_|fw_|hf_|api_org_|esecret_|e2b_|dtn_)", _ALNUM, 20),
    ("(?:nvapi-|tvly-|tgp_v1_|lsv2_(?:pt|sk)_|pcsk_|wandb_v1_|jina_|rpa_)", _URL_SAFE, 24),
    ("ABSK", _BASE64, 60),
    # Code hosts and package indexes.
    ("(?:gh[pousr]_|npm_|rubygems_|bkua_)", _ALNUM, 20),
    ("(?:github_pat_|dckr_[po]at_|pypi-Ag|CCIPAT_|sq[uap]_|ATBB|AKCp|cmVmdGtu)", _URL_SAFE, 24),
    ("(?:gl(?:pat|dt|rt|ptt|cbt|oas|soat|ft)-|GR1348941)", _DOTTED, 20),
    ("ATATT3", _BASE64, 40),
    # Clouds.
    ("A[KS]IA", "[A-Z0-9]", 16),
    ("(?:AIza|GOCSPX-|1//0)", _URL_SAFE, 26),
    (r"(?:ya29\.|hv[sbr]\.|dp\.(?:pt|st|ct|sa)\.|tskey-|pscale_(?:tkn|pw|oauth)_)", _DOTTED, 24),
    ("(?:IQoJb3JpZ2lu|FwoGZXIvYXdz|FQoGZXIvYXdz|ops_eyJ|sntry[su]_|glc_|glsa_|fm2_)", _BASE64, 30),
    ("(?:do[opr]_v1_|dapi|sbp_|pul-|shp(?:at|ca|pa|ss)_)", _HEX, 32),
    ("(?:sb_secret_|nfp_|rnd_|HRKU-|fo1_|AVNS_|AGE-SECRET-KEY-1)", _URL_SAFE, 18),
    ("LTAI", _ALNUM, 16),
    (r"[A-Za-z0-9]{14}\.atlasv1\.", _BASE64, 40),
    (r"[A-Za-z0-9_~.-]{3}[78]Q~", "[A-Za-z0-9_~.-]", 31),
    # Payments, messages and other services.
    ("(?:[sr]k_(?:live|test|prod)_|whsec_|sk_|lin_api_|ntn_|EAA[A-Z])", _ALNUM, 24),
    ("(?:xox[abeprs]-|xapp-|sq0(?:atp|csp)-|PMAK-|NRAK-|figd_|xkeysib-|phx_|pat-(?:na|eu)1-)", _URL_SAFE, 20),
    ("secret_", _ALNUM, 43),
    ("(?:key-|SK)", _HEX, 32),
    (r"SG\.[A-Za-z0-9_-]{16,24}\.", _URL_SAFE, 30),
    (r"[0-9]{8,10}:AA", _URL_SAFE, 32),
    (DJANGO_DEVELOPMENT_KEY, r"[a-z0-9!@#$%^&*()_=+-]", 40),
]
# The address of a webhook is its key. The secret follows the part that is given here.
_WEBHOOKS = [
    r"hooks\.slack\.com/(?:services|workflows|triggers)/",
    r"discord(?:app)?\.com/api/webhooks/",
    r"webhook\.office\.com/webhookb2/",
    r"api\.telegram\.org/bot",
    r"(?:infura\.io/v3|alchemy\.com/v2)/",
]
# Signed tokens of three parts: JSON Web Tokens, and those of Discord's bots.
_SIGNED = [
    rf"eyJ{_URL_SAFE}{{8,}}+\.eyJ{_URL_SAFE}{{8,}}+\.{_URL_SAFE}{{16,}}",
    rf"[MNO]{_URL_SAFE}{{23,27}}\.{_URL_SAFE}{{6}}\.{_URL_SAFE}{{27,}}",
]
_KEY_START = r"-----BEGIN [A-Z0-9 ]{0,20}PRIVATE KEY(?: BLOCK)?-----"
# "PRIVATE KEY-----" in base64, at each of its three alignments, as kubeconfig files and Kubernetes secrets hold it.
_ENCODED_KEY = "LS0tLS1CRUdJTi[A-Za-z0-9]{0,16}(?:UFJJVkFURSBLRVk|BSSVZBVEUgS0VZ|QUklWQVRFIEtFW)"

TRIGGERS = [
    # The scanner compiles long repeats slowly, so it asks for a few characters only.
    *(prefix + alphabet * 6 for prefix, alphabet, _ in _TOKENS),
    *_WEBHOOKS,
    rf"\.{_URL_SAFE}{{6}}\.{_URL_SAFE}{{27}}",
    _ENCODED_KEY,
]
LONG_TRIGGERS = [r"\.eyJ", r"PRIVATE KEY(?: BLOCK)?-----", "Private-Lines: "]
"""For secrets that are too long to be judged from the text near the trigger."""

_PREFIXED = re.compile(
    "(?<![A-Za-z0-9])(?:"
    + "|".join(f"{prefix}(?={alphabet}{{{length}}})({alphabet}+)" for prefix, alphabet, length in _TOKENS)
    + ")"
)
_WEBHOOK = re.compile(f"(?:{'|'.join(_WEBHOOKS)})([A-Za-z0-9/@:_-]{{24,}})")
# The look behind keeps a search from starting again and again inside one long run of characters.
_SIGNED_TOKEN = re.compile(f"(?<!{_URL_SAFE})(?:{'|'.join(_SIGNED)})")
_KEY_END = r"-----END [A-Z0-9 ]{0,20}PRIVATE KEY(?: BLOCK)?-----"
_MARGIN = r"""[\s\d"',+:|>#\\→-]{0,40}"""
_FILE_NAME = r"(?:\n[+-]?[\w./-]{1,150}[:-])?"
# A key can be cut off, numbered, found by grep or part of a diff: take each following line that holds a run of base64.
_PRIVATE_KEY = re.compile(
    rf"(?:{_KEY_START}|Private-Lines: )"
    r"(?:[^\n]{0,8}\n[^\n]{0,16}(?:Proc-Type|DEK-Info|Version:|Comment:)[^\n]{0,100}){0,4}"
    rf"(?:\s?{_FILE_NAME}{_MARGIN}[A-Za-z0-9+/=]{{40,}}+)++"
    rf"(?:[\s\S]{{0,250}}?{_KEY_END})?"
    rf"|{_ENCODED_KEY}[A-Za-z0-9+/=]+"
)
# Where output has lost its start, only the key's end is there. Its lines are read backwards, from the short last one.
_LINES_BACKWARDS = re.compile(rf"{_MARGIN}[A-Za-z0-9+/=]{{0,39}}+(?:{_MARGIN}[A-Za-z0-9+/=]{{24,}}+)++")


def _is_issued(token: re.Match[str]) -> bool:
    """Whether what follows the prefix is a key, and not a name such as `sk-estimator-doc-link` or a placeholder."""
    body = token[token.lastindex or 0]
    is_one_run = body.isalnum() and (len(body) >= 32 or token[0].startswith(("AKIA", "ASIA")))
    if is_one_run:
        return not is_template(body)
    return is_random(body) and not is_placeholder(body)


def _is_of_a_trial_project(token: re.Match[str]) -> bool:
    """Agents start Django projects to try their fixes. The key that Django writes then must not alter their patch."""
    is_added_line = token.string.endswith(("+SECRET_KEY = '", '+SECRET_KEY = "'), 0, token.start())
    return is_added_line and token[0].startswith(DJANGO_DEVELOPMENT_KEY)


def _private_keys(text: str) -> Iterator[Span]:
    whole = [key.span() for key in _PRIVATE_KEY.finditer(text)]
    yield from whole
    known_ends = {end for _, end in whole}
    read_to = 0
    for ending in re.finditer(_KEY_END, text):
        lines = _LINES_BACKWARDS.match(text[read_to : ending.start()][::-1])
        if lines and ending.end() not in known_ends:
            yield ending.start() - len(lines[0].rstrip("+")), ending.end()
        read_to = ending.end()


def secrets_by_shape(text: str) -> Iterator[Span]:
    for token in _PREFIXED.finditer(text):
        if _is_issued(token) and not _is_of_a_trial_project(token):
            yield token.span()
    for address in _WEBHOOK.finditer(text):
        if is_random(address[1]) and not is_placeholder(address[1]):
            yield address.span(1)
    for token in _SIGNED_TOKEN.finditer(text):
        if token[0].startswith("eyJ") or is_random(token[0]):
            yield token.span()
    yield from _private_keys(text)
