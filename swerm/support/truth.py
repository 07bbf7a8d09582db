"""Reads a truth value as programs and spreadsheets write it."""

_TRUE = ("true", "1", "1.0", "1,0", "1.00", "1,00", "yes", "y", "resolved", "wahr", "vrai")
_FALSE = ("false", "0", "0.0", "0,0", "0.00", "0,00", "no", "n", "unresolved", "falsch", "faux")

TRUTH_BY_SPELLING = dict.fromkeys(_TRUE, True) | dict.fromkeys(_FALSE, False)
"""In lower case. Code that reads a whole column maps it through this table."""


def parse_truth(value: object) -> bool | None:
    """None for all that is not plainly true or false, such as a missing value, a partial reward or -1."""
    return TRUTH_BY_SPELLING.get(str(value).strip().lower())
