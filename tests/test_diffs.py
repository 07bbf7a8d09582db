import subprocess
import tempfile
from pathlib import Path

from hypothesis import given, settings
from hypothesis import strategies as st

from swerm.diffs import BadDiff, parse_diff
from swerm.support.files import read_rows
from tests.factories import diff, write_files

LINES = st.sampled_from(
    [
        "a\n",
        "b\n",
        "\n",
        "-- x\n",
        "++ y\n",
        "@@ -1 +1 @@\n",
        "diff --git a/x b/x\n",
        "c\r\n",
        "\\\n",
        "- \n",
        "++ z\r\n",
    ]
)
TREES = st.dictionaries(
    st.sampled_from(["f", "a/g h", "é", 'done"', '"q', "t\tb", "c\r", "n\nl", "back\\x", "end ", "caf\udce9"]),
    st.tuples(st.lists(LINES, max_size=9), st.sampled_from(["", "end"])).map(lambda p: "".join(p[0]) + p[1]),
)


def applied(files, changes):
    with tempfile.TemporaryDirectory() as folder:
        text = "".join(change.text() for change in changes).encode()
        subprocess.run(
            ["git", "apply", "--allow-empty", "--whitespace=nowarn"],
            input=text,
            cwd=write_files(folder, files),
            check=True,
        )
        return {str(p.relative_to(folder)): p.read_bytes().decode() for p in Path(folder).rglob("*") if p.is_file()}


@settings(max_examples=120)
@given(TREES, TREES)
def test_a_rewritten_diff_does_what_the_original_did_and_reverses(before, after):
    changes = parse_diff(diff(before, dict.fromkeys(before) | after))
    assert applied(before, changes) == after
    assert applied(after, [change.reversed() for change in changes]) == before


def test_real_patches_parse_and_survive_a_round_trip(data):
    refused = 0
    for row in read_rows(data / "tasks/predictions.jsonl.zst"):
        try:
            texts = [change.text() for change in parse_diff(row["model_patch"] or "") if not change.stub]
        except BadDiff:
            refused += row["resolved"]
            continue
        assert [change.text() for change in parse_diff("".join(texts))] == texts, row["origin"]
        assert texts or not row["resolved"]
    assert refused == 0
