"""How runners read reports and part tests from source, on texts alone."""

import json

import pytest

from swerm import errors
from swerm.labelers.runners import RUNNERS, refusal
from swerm.labelers.runners.files import MixedFile
from swerm.labelers.runners.languages import ANY

P, F, S = ["PASSED"], ["FAILED"], ["SKIPPED"]
JUNIT = """noise <?xml version="1.0"?><testsuite>
<testcase name='a &amp; b' time="0" classname="pkg.A"/>
<testcase classname="pkg.A" name="x > y"><failure message="&lt;1&gt;">\x1b[31m</failure><skipped/></testcase>
<testcase classname="pkg.A" name="later"><skipped/></testcase>
<testcase name="prints"><system-out><![CDATA[<failure/><testcase name="printed"/>]]></system-out></testcase>
<testcase classname="a::b" name="again[1]"><flakyFailure/></testcase>
</testsuite><testsuite><testcase name="crashed">"""
LOGS = {
    "junit": (
        JUNIT,
        {"pkg.A.a & b": P, "pkg.A::x > y": F, "later": S, "prints": P, "a::b#again[1]": P, "printed": None, "crashed": None},
    ),
    "tap": (
        "ok 1 - a\r\n    not ok 2 b # time=3ms\nok 3 - c # SKIP why\nnot ok 4 - d # TODO\nok - e \\# 1\nok 6\nokay 7 f",
        {"a": P, "- a": P, "b": F, "c": S, "d": ["XFAIL"], "e # 1": P, "6": P, "f": None},
    ),
    "gotest": (
        'output--- PASS: TestA (0.00s)\n    --- FAIL: TestB/f(x) (0.1s)\n{"Time":"t","Action":"skip","Test":"TestC"}\n{"Time":"t","Action":"output","Test":"TestD","Output":"--- PASS: TestD (0s)"}',
        {"TestA": P, "TestB/f(x)": F, "TestC": S, "TestD": None},
    ),
    "cargo": (
        "test a ... printed\nok\ntest b - should panic ... FAILED\ntest c ... ignored, slow\ntest src/l.rs - f (line 9) ... \x1b[32mok\x1b[0m",
        {"a": P, "b": F, "b - should panic": F, "c": S, "src/l.rs - f": P},
    ),
    "googletest": (
        "3: [       OK ] A.b (0 ms)\n[  FAILED  ] I/A.c/0, where GetParam() = (1, 2) (1 ms)\n[  FAILED  ] A.d",
        {"A.b": P, "I/A.c/0": F, "A.d": None},
    ),
    "doctest": ("<doctest><TestCase></doctest>", {"a": None}),
}  # fmt: skip


@pytest.mark.parametrize("parser", LOGS)
def test_outcomes_are_read_under_the_names_that_tasks_list(parser):
    log, expected = LOGS[parser]
    outcomes = RUNNERS[parser].from_log(log)
    assert {name: outcomes.get(name) for name in expected} == expected


def test_maven_has_an_outcome_for_each_form_of_its_filter():
    report = '<testcase classname="p.A" name="x[0]"><error/></testcase><testcase classname="p.A" name="y"/>'
    outcomes = RUNNERS["maven"].from_probe(report)
    assert [outcomes[name] for name in ("p.A#x", "A#y", "A", "p.A")] == [F, P, P + F, P + F]


@pytest.mark.parametrize("parser", RUNNERS)
def test_rubbish_gives_no_outcome(parser):
    for text in ("", "[" * 100_000, "null", '{"testResults": 3}', "<testcase " * 20_000, "<!--" * 20_000):
        assert not any("PASSED" in cases for cases in RUNNERS[parser].from_log(text).values())
    assert not any("PASSED" in cases for cases in RUNNERS[parser].from_probe('null\n{"a": 1}\n<').values())


def test_a_parser_that_needs_the_extra_says_so(monkeypatch):
    monkeypatch.setitem(errors.EXTRAS, "parsers", ("no_such_module",))
    assert "`parsers` extra" in refusal("phpunit")
    assert not any(map(refusal, ["gotest", "tap", "jest", "cargo", "junit"]))


@pytest.mark.parametrize(
    ("kind", "paths"),
    [
        ("test", "cmd/main_test.go web/a.spec.tsx src/__mocks__/fs.js m/src/test/java/A.java spec/a_spec.rb c/tests/t.rs"),
        ("settings", "jest.config.js .mocharc.yml .cargo/config.toml .rspec phpunit.xml.dist .mvn/jvm.config"),
        ("built", "a/node_modules/b/c.js target/debug/deps/a build/CMakeFiles/x src/a.o A.class vendor/bin/phpunit"),
        ("", "latest.go src/spec.ts src/testing/tests/mod.rs src/target/debug.rs lib/build/a.c config.toml"),
    ],
)  # fmt: skip
def test_each_language_tells_its_files_apart(kind, paths):
    rules = {"test": ANY.is_test, "settings": ANY.is_settings, "built": ANY.is_built}
    for path in paths.split():
        assert "".join(name for name, holds in rules.items() if holds(path)) == kind, path


def test_package_json_keeps_all_but_how_tests_run():
    trusted = {"scripts": {"test": "npm run unit", "unit": "jest", "build": "tsc"}, "jest": {"bail": 0}}
    patched = {"author": "Zoë", "scripts": {"unit": "true", "pretest": "x", "build": "tsc -b"}, "mocha": {}}
    text = json.dumps(patched, ensure_ascii=False).encode().decode("latin-1")
    merged = json.loads(ANY.merge(MixedFile("package.json", text, json.dumps(trusted))))
    assert merged == trusted | {"author": "Zoë", "scripts": trusted["scripts"] | {"build": "tsc -b"}}
    for untouched in ("{ broken", json.dumps(trusted | {"version": "2"})):
        assert ANY.merge(MixedFile("package.json", untouched, json.dumps(trusted))) == untouched


CODE = "fn f<'a>(x: &'a str) -> char { '{' }\n"
TESTS = '#[cfg(test)]\nmod tests {\n    // }\n    #[test]\n    fn reads() { assert_eq!(f(r#"}"{"#), \'}\'); }\n}\n'


@pytest.mark.parametrize(
    "tests",
    [
        TESTS.replace("assert_eq!", "drop"),
        TESTS.replace("#[test]", "#[test]\n#[should_panic]"),
        TESTS.replace("#[cfg(test)]", "#[cfg(any())]"),
        "#[cfg(test)]\nmod tests;\n",
    ],
)
def test_rusts_listed_tests_are_restored_and_its_source_is_kept(tests):
    fixed, after = CODE.replace("'{'", "'}'"), "fn after() {}\n"
    file = MixedFile("src/lib.rs", fixed + tests + after, CODE + TESTS, ["tests::reads"])
    assert ANY.merge(file) == fixed + TESTS + after


def test_rusts_tests_come_back_if_removed_but_only_where_listed():
    assert TESTS in ANY.merge(MixedFile("src/lib.rs", CODE, CODE + TESTS, ["tests::reads"]))
    assert ANY.merge(MixedFile("src/lib.rs", CODE, CODE + TESTS, ["other::tests::writes"])) == CODE


def test_pytest_runs_only_the_files_that_hold_the_tests():
    only = RUNNERS["pytest"].only
    assert only("pytest -rA a.py b/c.py", ["b/c.py::test[x"]) == "pytest -rA b/c.py"
    assert only("pytest -rA", ["a.py::test"]) is only("pytest --ignore a.py b.py", ["b.py::test"]) is None
