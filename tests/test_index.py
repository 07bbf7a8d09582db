import pytest

from swerm.records import Label
from swerm.store import index
from tests.factories import trajectory


@pytest.mark.parametrize(
    ("cut_short", "labels", "expected"),
    [
        # A label is its verdict, grader and revision. Expected are resolved, published and grader.
        ("", [], (None, None, None)),
        ("", [(False, 0, 0)], (False, False, 0)),
        ("", [(False, 0, 9), (True, 1, 0)], (True, False, 1)),
        ("", [(False, 1, 5), (True, 2, 0)], (True, None, 2)),
        ("", [(False, 0, 0), (None, 0, 1)], (None, None, None)),
        ("", [(True, 0, 0), (False, 1, 0), (None, 2, 1)], (True, True, 0)),
        ("", [(False, 1, 0), (None, 2, 1), (True, 2, 2)], (True, None, 2)),
        ("", [(True, 1, 0), (False, 0, 0), (None, 0, 1)], (True, None, 1)),
        ("outage", [(False, 0, 0)], (None, None, 0)),
        ("outage", [(False, 2, 0)], (None, None, 2)),
        ("outage", [(True, 0, 0)], (True, True, 0)),
    ],
)
def test_a_label_follows_from_the_attempt_and_its_judgements(store, cut_short, labels, expected):
    found = trajectory(cut_short=cut_short)
    store.add([found])
    store.add([Label(found.id, verdict, grader, revision=revision) for verdict, grader, revision in labels])
    assert index.labelled(store).select("resolved", "published", "grader").rows() == [expected]


def test_a_withdrawal_tells_the_grader_what_it_tried_and_which_revision_is_next(store):
    found = trajectory()
    store.add([found])
    store.add([Label(found.id, True), Label(found.id, None, 2, basis="tried", revision=3)])
    assert index.labelled(store).select("basis", "label_revision").rows() == [("tried", 3)]
