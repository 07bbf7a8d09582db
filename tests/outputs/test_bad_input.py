"""A bad flag, path or store is a message."""

import sys

import pytest

from tests import servers
from tests.collectors.samples import MINI
from tests.factories import write_files


@pytest.mark.parametrize("marker", ["", "[]", "{}", '{"format": "one"}', "\0\0"])
def test_a_damaged_store_marker_is_named_and_left_alone(tmp_path, swerm, marker):
    (tmp_path / "swerm-store.json").write_text(marker)
    done = swerm("status", "--store", tmp_path)
    assert done.code == 1 and "swerm-store.json is damaged" in done.err
    assert (tmp_path / "swerm-store.json").read_text() == marker


def test_a_bad_address_link_or_number_of_workers_is_a_message(tmp_path, swerm):
    runs = write_files(tmp_path / "runs", {"a.traj.json": MINI})
    (tmp_path / "loop").symlink_to("loop")
    for flags, cause in {
        ("--store", "bad://x"): "is not a store's address",
        ("--store", tmp_path / "loop"): "loop",
        ("--store", tmp_path / "store", "--workers=-1"): "1 or more",
    }.items():
        done = swerm("import", runs, *flags)
        assert done.code == 1 and cause in done.err


def test_submodules_are_attributes_of_the_package():
    program = "import swerm; print(swerm.reward.hybrid_reward(0.5, resolved=True, finished=True), hasattr(swerm, 'no'))"
    assert servers.run(sys.executable, "-c", program).out == "1.5 False\n"
