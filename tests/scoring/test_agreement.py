"""The built-in verifier compares what patches do to the code, in any language."""

import random
from dataclasses import replace
from difflib import unified_diff

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from swerm import RewardModel
from swerm.errors import UserError
from swerm.records import Message, Trajectory
from swerm.reward.rewarder import Rewarder
from swerm.verifiers.agreement import coverage_by_view
from swerm.verifiers.edits.views import changes_of, comparable_edits

LANGUAGES = {
    "pkg/calc.py": ("def total(items):\n    n = 0\n    return {}\n", "    # {}\n", '    """\n    {}\n    """\n'),
    "calc.go": ("func (c *Calc) total(items []int) int {{\n\tn := 0\n\treturn {}\n}}\n", "\t// {}\n", "/*\n{}\n*/\n"),
    "src/main/java/Calc.java": (
        "  public int total(int[] items) {{\n    int n = 0;\n    return {};\n  }}\n",
        "// {}\n",
        "/**\n * {}\n */\n",
    ),
    "src/calc.rs": (
        "pub fn total(items: &[i32]) -> i32 {{\n    let n = 0;\n    {}\n}}\n",
        "    /// {}\n",
        "/* {} */\n",
    ),
    "lib/calc.rb": ("def total(items)\n  n = 0\n  {}\nend\n", "  # {}\n", "  # {}\n"),
    "src/calc.ts": ("export function total(items) {{\n  let n = 0;\n  return {};\n}}\n", "  // {}\n", "/** {} */\n"),
    "src/calc.lua": ("function total(items)\n  local n = 0\n  return {}\nend\n", "  -- {}\n", "-- {}\n"),
    "src/calc.unheardof": ("fn total(items) {{\n  n = 0\n  {}\n}}\n", "  // {}\n", "/* {} */\n"),
}
LITTER = [
    "reproduce_issue.py",
    "Check.java",
    "tests/test_calc.py",
    "calc_test.go",
    "src/calc.spec.ts",
    "src/test/java/CalcTest.java",
    "spec/calc_spec.rb",
    "CHANGELOG.md",
    "Cargo.lock",
    "package-lock.json",
    "target/debug/out.d",
    "node_modules/x/index.js",
    "api/calc.pb.go",
    "api/zz_generated.deepcopy.go",
    "pkg/mock_calc.go",
    "benches/calc.rs",
    "test_project/src/lib.rs",
    "core/src/integrationTest/java/Sums.java",
    "src/Calc.stories.tsx",
    "features/calc.feature",
    "autom4te.cache/output.0",
    "cmake-build-debug/calc.c",
    "src/calc.d",
]


def patch(path, before, after):
    old = f"a/{path}" if before else "/dev/null"
    return "".join(unified_diff(before.splitlines(True), after.splitlines(True), old, f"b/{path}"))


def fix(expression, path="pkg/calc.py"):
    source = LANGUAGES[path][0]
    return patch(path, source.format("n"), source.format(expression))


def scores(*patches):
    return [one.score for one in RewardModel.load().score({"instance_id": "t", "patch": text} for text in patches)]


def views(text):
    return comparable_edits([changes_of(text)])[0].views


@pytest.mark.parametrize("path", LANGUAGES)
def test_the_patch_that_others_agree_with_wins_and_one_with_no_edit_comes_last(path):
    litter = "".join(patch(name, "", "n + sum(items) - len(items) * 2\n") for name in LITTER)
    right, alike, odd = (fix(text, path) for text in ("n + sum(items)", "sum(items) + n", "len(items) * 2"))
    first, second, _, third, *last = scores(right, alike, right, odd, litter, "", "not a diff")
    assert 1 >= first > second > third > 0 and last == [0, 0, 0]


@pytest.mark.parametrize("path", LANGUAGES)
def test_comments_spacing_line_ends_and_litter_change_no_view(path):
    source, comment, block = LANGUAGES[path]
    header, first_line, rest = source.format("n  +  1").split("\n", 2)
    dressed = f"{header}\n{first_line}\n{comment.format('x = wrong(1)')}{block.format('y = wrong(2)')}\n{rest}"
    litter = "".join(patch(name, "", "z = 3\n") for name in LITTER)
    plain = views(fix("n + 1", path))
    assert plain["functions"] == {(path, "total")}
    assert views(patch(path, source.format("n"), dressed) + litter) == plain
    assert views(fix("n + 1", path).replace("\n", "\r\n")) == plain


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ('    """\n    a = 1\n', '    """\n    a = 2\n'),
        ('    its end.\n    """\n    a = 1\n', '    its end.\n    """\n    a = 2\n'),
        ("a = 'DISTINCT'\n", "a = 'DISTINCT '\n"),
        ("a = '#1'\n", "a = '#2'\n"),
        ("if a:\n    b()\nc()\n", "if a:\n    b()\n    c()\n"),
        ("a()\nb()\n", "b()\na()\n"),
    ],
)
def test_a_small_change_to_code_is_an_edit(before, after):
    assert views(patch("pkg/a.py", before, after))["lines"]


@pytest.mark.parametrize(
    ("path", "before", "after"),
    [
        ("pkg/a.py", '    old text\n    """\n    a = 1\n', '    new text\n    """\n    a = 1\n'),
        ("pkg/a.py", '    """\n    old text\n    """\n', '    """\n    new text\n    """\n'),
        ("src/a.c", " * old text\n */\nint a;\n", " * new text\n */\nint a;\n"),
        ("src/a.c", " * one\n * old text\n", " * one\n * new text\n"),
    ],
)
def test_a_hunk_that_begins_inside_a_comment_is_no_edit(path, before, after):
    assert not views(patch(path, before, after))["lines"]


@pytest.mark.parametrize(
    ("path", "before"),
    [
        ("dist/calc.js", "a = 1;\n"),
        ("build/calc.module.js", "a = 1;\n"),
        ("configure", "a=1\n"),
        ("vendor/x/y.go", "a := 1\n"),
        ("parser/y.go", "// Code generated by goyacc. DO NOT EDIT.\n"),
        ("src/copied.c", ""),
    ],
)
def test_an_attempt_that_ran_a_generator_scores_as_one_that_did_not(path, before):
    generated = patch(path, before, before + "".join(f"x{at} = {at};\n" for at in range(1200)))
    assert scores(fix("7") + generated, fix("7"), fix("8")) == scores(fix("7"), fix("7"), fix("8"))


def test_tests_inside_a_rust_source_file_are_no_part_of_the_edit():
    path, test = "src/calc.rs", "    #[test]\n    fn sums() {\n        assert_eq!(total(&[1]), 1);\n    }\n"
    before, after = (LANGUAGES[path][0].format(text) for text in ("n", "n + 1"))
    plain = views(fix("n + 1", path))
    assert views(patch(path, before, f"{after}\n#[cfg(test)]\nmod tests {{\n    use super::*;\n{test}}}\n")) == plain
    inside = "@@ -90,2 +90,3 @@ mod tests {\n         let a = 1;\n+        assert!(a > 0);\n     }\n"
    assert views(fix("n + 1", path) + inside) == plain
    assert views(patch(path, "fn a() {}\n", f"{test}fn b() {{}}\n"))["lines"] == {
        (sign, ("fn", name, "(", ")", "{", "}")) for sign, name in ("-a", "+b")
    }


def test_a_pattern_with_a_slash_and_a_star_opens_no_comment():
    assert views(patch("a/b.js", "r = /\\/*/;\na = 1;\n", "r = /\\/*/;\na = 2;\n"))["lines"]


def test_a_fix_in_files_that_look_like_tests_counts_where_most_attempts_put_it():
    inside = [patch("django/test/client.py", "a = 1\n", f"a = {value}\n") for value in (2, 2, 3)]
    assert max(scores(*inside, fix("7"))) == scores(*inside, fix("7"))[0]
    assert scores(inside[0], fix("7"), fix("8"))[0] == 0


def test_every_real_fix_in_nine_languages_is_seen_as_an_edit_to_source(data):
    rows = pl.read_parquet(data / "tasks/multilingual/swe-bench-multilingual.parquet")
    other = changes_of(fix("7"))
    assert len(rows) == 300
    assert [
        name
        for name, gold in rows.select("instance_id", "patch").rows()
        if not comparable_edits([changes_of(gold), other])[0]
    ] == []


EXPRESSIONS = st.lists(
    st.lists(st.sampled_from(["a", "b", "f(c)", "1"]), min_size=1, max_size=4).map(" + ".join), min_size=2, max_size=6
)


@given(EXPRESSIONS)
def test_coverage_is_the_mean_share_of_each_other_edit(expressions):
    edits = comparable_edits([changes_of(fix(text)) for text in expressions])
    for view, shares in coverage_by_view(edits).items():
        sets = [edit.views[view] for edit in edits]
        for at, own in enumerate(sets):
            others = [len(own & other) / len(other) for other in sets[:at] + sets[at + 1 :]]
            assert shares[at] == pytest.approx(sum(others) / len(others))


@given(EXPRESSIONS, st.randoms())
def test_neither_order_nor_names_nor_other_tasks_change_a_score(expressions, chance: random.Random):
    attempts = [Trajectory("", (), fix(text), instance_id="o__r-1") for text in expressions]
    expected = dict(zip(expressions, RewardModel.load().score(attempts), strict=True))
    named = [
        (text, replace(one, policy=str(chance.random()), instance_id="O__R-1"))
        for text, one in zip(expressions, attempts, strict=True)
    ]
    named.append((None, Trajectory("", (), fix("a"), instance_id="o__r-2")))
    chance.shuffle(named)
    found = RewardModel.load().score(one for _, one in named)
    assert all(score == expected[text] for (text, _), score in zip(named, found, strict=True) if text)


@given(st.lists(st.text('+- @\\\n"/*#a1', max_size=60), min_size=1, max_size=3), st.sampled_from(list(LANGUAGES)))
def test_any_hunk_gets_a_score_from_0_to_1(bodies, path):
    assert all(
        0 <= score <= 1 for score in scores(*(f"--- a/{path}\n+++ b/{path}\n@@ -1 +1 @@\n{body}\n" for body in bodies))
    )


def test_with_no_patch_a_short_attempt_that_ends_like_the_others_wins():
    def attempt(steps, ending):
        return Trajectory("task", (*[Message("assistant", "ls " * 3000)] * steps, Message("tool", ending * 900)))

    attempts = [attempt(1, "wrote answer "), attempt(4, "wrote answer "), attempt(1, "giving up now")]
    short, long, odd = (score.score for score in RewardModel.load().score(attempts))
    assert short > long and short > odd


def test_attempts_need_a_task_and_options_of_other_kinds_are_refused():
    with pytest.raises(UserError, match="instance_id"):
        RewardModel.load().score([{"patch": fix("1")}])
    with pytest.raises(UserError, match="--endpoint does not apply"):
        RewardModel.load(endpoint="http://127.0.0.1:1")
    with pytest.raises(UserError, match="no RL reward"):
        Rewarder("agreement")
