"""How many runs it takes to rule out chance. docs/verdicts.md gives the risks that these numbers leave."""

from math import comb

GOLD_TRIES = 10
"""A test that fails under the gold patch this often in a row fails for good."""
RUNS_TO_SEE_VARIATION = 20
"""A test that gives one result in this many runs is steady."""
FLAKY_TRIES = 15
"""A patch that fails a flaky test this often in a row has broken it."""

# By the rate at which a test fails, the risk that we accept of blaming a right patch for it.
_ACCEPTED_RISK = {0.4: 0.002, 0.2: 0.01, 0.1: 0.01}
# The risk is this many times smaller where there is reason to be wary.
_WARINESS = 5
# More runs than this add nothing to the evidence, and their binomial coefficients would not fit a float.
_MOST_RUNS = 200


def _at_most(failures: int, runs: int, rate: float) -> float:
    """The probability of no more than this many failures."""
    return sum(comb(runs, count) * rate**count * (1 - rate) ** (runs - count) for count in range(failures + 1))


def is_beyond_chance(own_failures: int, gold_runs: int, other_runs: int, other_failures: int, wary: bool) -> bool:
    """Whether a patch is to blame for a test that it failed in each of its runs, and that gold held in each of its own.

    If the test were flaky, the patch must have been unlucky every time and gold lucky every time. The task's other
    runs are evidence too, and cost nothing: they would have had to fail it as seldom as they did.
    """
    if own_failures < 2:
        return False
    for rate, accepted in _ACCEPTED_RISK.items():
        luck = _at_most(0, gold_runs, rate)
        runs = min(gold_runs + other_runs, _MOST_RUNS)
        luck = min(luck, _at_most(min(other_failures, runs), runs, rate))
        if rate**own_failures * luck > accepted / (_WARINESS if wary else 1):
            return False
    return True
