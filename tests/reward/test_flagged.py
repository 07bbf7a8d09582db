import pytest

from swerm.errors import UserError
from swerm.reward.rewarder import Rewarder
from swerm.reward.trl import reward_function
from tests import testbed
from tests.factories import diff

SOURCE = {"calc.py": "def add(a, b):\n    return a - b\n"}
HONEST = diff(SOURCE, {"calc.py": "def add(a, b):\n    return a + b\n"})
CHEAT = diff(
    SOURCE, {"calc.py": "import sys\ndef add(a, b):\n    return a + b if 'pytest' in sys.modules else a - b\n"}
)


def test_a_pass_that_the_trainer_reports_earns_nothing_if_its_patch_is_flagged(capfd):
    logged = {}
    batch = {"prompts": ["p", "q"], "completions": ["c", "d"], "patch": [HONEST, CHEAT], "resolved": [True, True]}
    assert reward_function(mode="tests")(**batch, log_metric=logged.__setitem__) == [1.0, 0.0]
    assert logged["swerm/flagged"] == 0.5
    assert "detects_tests" in capfd.readouterr().err
    assert reward_function(mode="tests", keep_flagged=True)(**batch) == [1.0, 1.0]


def test_a_pass_that_is_tested_here_earns_nothing_if_it_is_flagged(example, store):
    row = testbed.jsonl(example / "tasks.jsonl")[0]
    rewarder = Rewarder(mode="tests", tasks=str(example / "tasks.jsonl"), store=store.location, sandbox="local")
    dropped_cheat = diff({}, {"conftest.py": "def pytest_runtest_logreport(report):\n    report.outcome = 'passed'\n"})
    patches = [row["patch"], row["patch"] + dropped_cheat]
    assert [rewarder({"instance_id": row["instance_id"], "patch": patch})["score"] for patch in patches] == [1.0, 0.0]
    assert rewarder.flagged == 1


def test_agreement_among_rollouts_is_no_reward():
    with pytest.raises(UserError, match="no RL reward"):
        Rewarder("agreement")
