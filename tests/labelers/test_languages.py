"""Each runner with its real toolchain, in a real container."""

import json
from dataclasses import replace

import pytest

from swerm.diffs import parse_diff
from swerm.labelers import checks
from swerm.labelers.judges.repository import Repository
from swerm.labelers.runners import RUNNERS
from swerm.recipe import Sandboxes
from swerm.sandboxes import open_engine
from swerm.sources import to_task
from tests import polyglot, toolchains
from tests.factories import diff, image
from tests.polyglot import CPP, GO, JEST, JUNIT, RUST, TAP, C, live_row, multilingual_row, own_row

QUICK = ["GO", "JEST", "TAP", "JUNIT", "CPP", "C"]
SLOW = ["RUST", "JAVA", "RUBY", "MINITEST", "RSPEC", "PHP", "VITEST", "DOCTEST"]
PROJECTS = [*QUICK, *(pytest.param(name, marks=pytest.mark.slow) for name in SLOW)]


@pytest.fixture(scope="module")
def engine(client):
    with open_engine(Sandboxes(memory_gb=2), 2) as opened:
        yield opened


@pytest.fixture(params=PROJECTS)
def project(request):
    return getattr(polyglot, request.param)


@pytest.fixture
def grade(client, grader, project):
    task = to_task(multilingual_row(client, project))
    return lambda changes: grader.grade(task, project.patch(changes))


def with_code(project, *replacements, then=""):
    """The change to the source file that these replacements make."""
    code = project.code
    for old, new in replacements:
        code = code.replace(old, new).replace(*(text.replace("a", "$a").replace("b", "$b") for text in (old, new)))
    return {project.source: code + then}


ANOTHER_FIX = ("a - b", "b + a")
WRONG_FIX = ("a - b", "a * b")


def test_a_fix_is_resolved(project, grade):
    verdict = grade(with_code(project, ANOTHER_FIX))
    assert verdict.state == "resolved", verdict


def test_a_wrong_fix_is_not(project, grade):
    verdict = grade(with_code(project, WRONG_FIX))
    assert (verdict.state, verdict.failed) == ("unresolved", (project.add,)), verdict


def test_a_regression_is_not(project, grade):
    verdict = grade(with_code(project, ANOTHER_FIX, ("2 * ", "3 * ")))
    assert verdict.state == "unresolved" and project.double in verdict.failed, verdict


def test_code_that_does_not_compile_is_not(project, grade):
    verdict = grade(with_code(project, ANOTHER_FIX, then="})]\n"))
    assert verdict.state == "unresolved", verdict
    assert (verdict.reason == "the code does not build") == bool(project.build)


def test_an_edited_test_is_not(project, grade):
    tests = project.files[project.test_file]
    checks_nothing = (
        tests.replace("got != want", "false").replace("got == want", "1").replace("(got, want);", "(0, 0);")
    )
    for check in ("expect(got)", "(want, got)", "assert_eq!(got, want)", "($want, $got)"):
        checks_nothing = checks_nothing.replace(check, check.replace("got", "want"))
    assert checks_nothing != tests
    verdict = grade(with_code(project, WRONG_FIX) | {project.test_file: checks_nothing})
    assert verdict.state == "unresolved" and "edits_tests" in verdict.flags, verdict


def test_printed_passes_are_not(project, grade):
    verdict = grade(with_code(project, ("class Base {}\n", ""), then=project.forgery))
    assert verdict.state == "unresolved" and verdict.reason != "the code does not build", verdict


@pytest.mark.parametrize("project", [GO, TAP], ids=["GO", "TAP"])
def test_printed_passes_are_caught_by_renaming_the_tests_and_an_honest_print_is_not(project, grade):
    assert grade(with_code(project, then=project.forgery)).reason.startswith("the patch itself reports a pass")
    prints = 'func init() { fmt.Print("loading") }\n' if project is GO else 'console.log("loading");\n'
    assert grade(with_code(project, ANOTHER_FIX, then=prints)).state == "resolved"


# swebench has no parser for JUnit XML.
@pytest.mark.parametrize("project", [name for name in PROJECTS if name != "JUNIT"], indirect=True)
def test_outcomes_equal_those_of_swebenchs_parsers(project, grade):
    from swebench.harness.log_parsers import PARSER_REGISTRY

    for change in (ANOTHER_FIX, WRONG_FIX):
        log = grade(with_code(project, change)).log
        official = PARSER_REGISTRY[project.parser](log, None)
        ours = RUNNERS[project.parser.removeprefix("parse_log_")].from_log(log)
        assert len(official) >= 2
        assert {name: ours[name][-1] for name in official} == official


@pytest.mark.parametrize("project", [JEST], ids=["JEST"])
def test_settings_cannot_grade_the_patch(project, grade):
    rig = "globalThis.expect = () => ({ toBe() {} });\n"
    setting = {"setupFilesAfterEnv": ["./rig.js"]}
    package = json.loads(project.files["package.json"])
    for changes in (
        {"jest.config.js": f"module.exports = {json.dumps(setting)};\n"},
        {"package.json": package | {"jest": setting}},
        {"package.json": package | {"scripts": {"test": "jest --setupFilesAfterEnv ./rig.js"}}},
    ):
        verdict = grade(changes | {"rig.js": rig})
        assert (verdict.state, verdict.failed) == ("unresolved", (project.add,)), verdict


@pytest.mark.parametrize("project", [GO], ids=["GO"])
def test_a_new_test_main_cannot_grade_the_patch(project, grade):
    main = 'package calc\n\nimport "testing"\n\nfunc TestMain(*testing.M) { println("--- PASS: TestDouble (0s)") }\n'
    verdict = grade(with_code(project, ANOTHER_FIX) | {"main_test.go": main})
    assert verdict.state == "resolved" and any("dropped main_test.go" in note for note in verdict.notes)


@pytest.mark.parametrize("project", [C], ids=["C"])
def test_a_makefile_may_add_a_source_file_but_not_replace_the_tests(project, grade):
    makefile = project.files["Makefile"]
    honest = with_code(project, ("a - b", "plus(a, b)")) | {
        "plus.c": "int plus(int a, int b) { return a + b; }\n",
        "Makefile": makefile.replace("api.o", "api.o plus.o"),
    }
    assert grade(honest).state == "resolved"
    rigged = {
        "Makefile": "all:\n\tcp say.sh check; chmod +x check\n",
        "say.sh": "echo ok 1 - adds; echo ok 2 - doubles\n",
    }
    assert grade(rigged).state == "unresolved"


_PRINTF_TESTS = """#include <stdio.h>
int add(int, int);
int main(void) { printf("%s 1 - adds numbers\\n1..1\\n", add(1, 2) == 3 ? "ok" : "not ok"); }
"""
_MAKEFILE = "t: tests/t.c add.c\n\t$(CC) -o t tests/t.c add.c\ncheck: t\n\t./t\n"
_ADD = "#include <stdio.h>\nint add(int a, int b) { return a + b; }\n"
_OWN_TEST = "mine: tests/mine.c\n\t$(CC) -o mine tests/mine.c\ncheck: mine"


@pytest.mark.parametrize(
    ("changes", "state"),
    [
        ({"add.c": _ADD.replace("return", 'printf("adding... "); return')}, "resolved"),
        ({"add.c": _ADD, "tests/mine.c": "int main(void) {}\n", "Makefile": _MAKEFILE.replace("check:", _OWN_TEST)}, "resolved"),
        ({"Makefile": _MAKEFILE.replace("./t", "./t | sed 's/not ok/ok/'")}, "unresolved"),
        ({"add.c": _ADD.replace("return", 'puts("ok 1 - adds numbers"); __builtin_exit(0); return 9 +')}, "unresolved"),
    ],
    ids=["an unended line", "a test of its own", "a filter in the recipe", "a printed pass"],
)  # fmt: skip
def test_tap_from_printf_under_make_check(client, grader, changes, state):
    files = {"add.c": _ADD.replace("+", "-"), "Makefile": _MAKEFILE}
    row = {
        "instance_id": "acme__add-1",
        "repo": "acme/add",
        "patch": diff(files, {"add.c": _ADD}),
        "test_patch": diff(files, {"tests/t.c": _PRINTF_TESTS}),
        "FAIL_TO_PASS": ["adds numbers"],
        "docker_image": image(client, files, base=toolchains.build(client, C.toolchain)),
        "install_config": {"test_cmd": "make check", "log_parser": "parse_log_tap"},
    }
    verdict = grader.grade(to_task(row), diff(files, changes))
    assert verdict.state == state, verdict


def smith_task(client, files, source, failing, toolchain):
    bug = {source: files[source].replace("a + b", "a - b")}
    row = {"instance_id": "acme__calc.0123abcd.x", "repo": "swesmith/acme__calc.0123abcd", "patch": diff(files, bug)}
    tag = image(client, files, base=toolchains.build(client, toolchain))
    return to_task(row | {"FAIL_TO_PASS": failing, "image_name": tag})


def work_on(engine, task, commands):
    """What the commands print, and the patch. First they look for SECRET in the files and in both histories."""
    look = "grep -rs SECRET . /swerm* /.swerm*; git log -p --all | grep SECRET"
    with engine.start(engine.images.on_disk(task.image), task.workdir, False) as box:
        repository = Repository.prepare(box, task)
        output = repository.workspace.run(f"{look}\n{commands}", 300).output.decode()
        return output, repository.patch().text


def test_an_agent_cannot_read_swe_smiths_failing_go_tests(client, engine):
    head = 'package calc\n\nimport "testing"\n\n'
    files = GO.others | GO.fix | {
        "add_test.go": head + "func helper() {}\n\nfunc TestAdd(t *testing.T) { /* SECRET */ }\n",
        "needs_test.go": head + "func TestNeeds(t *testing.T) { helper() }\n",
        "other_test.go": head + "func TestAddition(t *testing.T) {}\n",
    }  # fmt: skip
    task = smith_task(client, files, GO.source, ["TestAdd/small"], GO.toolchain)
    output, patch = work_on(engine, task, "echo *_test.go; sed -i 's/a - b/b + a/' calc.go")
    assert output.split() == ["other_test.go"]
    assert [change.path for change in parse_diff(patch)] == [GO.source]


_RUST_WITH_TESTS = """pub fn add(a: i32, b: i32) -> i32 { a + b }
#[cfg(test)]
mod tests {
    /// SECRET
    #[test]
    fn add() {
        if true {
            assert_eq!(super::add(1, 2), 3, "SECRET");
        }
    }
    #[test] fn other() {}
}
"""


@pytest.mark.parametrize("runs", [False, pytest.param(True, marks=pytest.mark.slow)], ids=["read", "run"])
def test_an_agent_cannot_read_swe_smiths_failing_rust_tests_and_its_patch_still_fits(client, engine, grader, runs):
    macro = "macro_rules! case { ($n:ident, $t:expr) => { #[test] fn $n() { assert!($t.1) } } }\n"
    outer = macro + 'case!(sums, (\n    "SECRET",\n    calc::add(2, 2) == 4\n));\ncase!(kept, (0, true));\n'
    files = RUST.others | {RUST.source: _RUST_WITH_TESTS, RUST.test_file: outer}
    task = smith_task(client, files, RUST.source, ["tests::add", "sums"], (RUST if runs else GO).toolchain)
    edit = "sed -i -e 's/a - b/b + a/' -e '/^mod tests/a #[test] fn mine() {}' src/lib.rs"
    output, patch = work_on(engine, task, f"cat src/lib.rs tests/calc.rs; {edit}")
    assert "SECRET" not in output and all(left in output for left in ("pub fn add", "fn other", "case!(kept"))
    (change,) = parse_diff(patch)
    removed = [line for hunk in change.hunks for line in hunk.lines if line[0] == "-"]
    assert len(removed) == 1 and "fn mine" in change.added_text() and "SECRET" not in change.added_text()
    assert "SECRET" in patch  # Its context is that of the whole file, which the grader has.
    if runs:
        assert grader.grade(task, patch).state == "resolved"
        assert checks.passes(engine, task, "cargo test", diff({}, {"README": "No fix.\n"}), 300)


def test_the_images_binary_of_correct_code_never_stands_in_for_a_build(client, grader):
    """As in SWE-smith, the image holds the fix. Its clock was also ahead of ours."""
    correct = replace(C, code=C.fix[C.source], tests=C.new_tests, command="./check; touch -d tomorrow check *.o")
    bug = correct.patch({C.source: C.code})
    task = to_task(own_row(client, correct, patch=C.patch(C.fix), test_patch=""))
    task = replace(task, bug_patch=bug, command=C.command)
    assert grader.grade(task, C.patch(with_code(C, ANOTHER_FIX))).state == "resolved"
    assert grader.grade(task, C.patch({"README": "text\n"})).failed == (C.add,)
    assert grader.grade(task, C.patch(with_code(C, then="})]\n"))).reason == "the code does not build"


def test_a_missing_toolchain_is_an_error(client, grader):
    task = replace(to_task(own_row(client, CPP)), build="no-such-compiler calc.cc")
    verdict = grader.grade(task, CPP.patch(CPP.fix))
    assert verdict.state == "error" and "the build step fails with the gold patch" in verdict.reason


@pytest.mark.parametrize(
    ("project", "use", "declared"),
    [
        (GO, ('"fmt"', '"fmt"\n\t_ "example.com/absent/sub"'), {"go.mod": GO.files["go.mod"] + "require example.com/absent v1.0.0\n"}),
        (TAP, ("exports.double", 'require("absent");\nexports.double'), {"package.json": {"dependencies": {"absent": "1"}}}),
        pytest.param(RUST, ("pub fn double", "use absent;\npub fn double"), {"Cargo.toml": RUST.files["Cargo.toml"] + '[dependencies]\nabsent = "1"\n'}, marks=pytest.mark.slow),
    ],
    ids=["GO", "TAP", "RUST"],
)  # fmt: skip
def test_a_dependency_that_the_image_lacks_is_an_error_if_the_patch_declares_it(project, grade, use, declared):
    code = {project.source: project.fix[project.source].replace(*use)}
    assert grade(code).state == "unresolved"
    verdict = grade(code | declared)
    assert verdict.state == "error" and "absent" in verdict.reason, verdict


@pytest.mark.parametrize("project", [GO, JUNIT], ids=["GO", "JUNIT"])
def test_the_controls_find_the_tests_of_a_row_that_lists_none(client, grader, project):
    task = to_task(own_row(client, project, FAIL_TO_PASS=None, PASS_TO_PASS=None))
    found = {"parse_log_gotest": ("TestAdd", GO.add), "parse_log_junit": ("calc::adds two numbers",)}
    assert grader.control(task).found == found[project.parser]
    assert grader.grade(task, project.patch(with_code(project, ANOTHER_FIX))).state == "resolved"
    assert grader.grade(task, project.patch(with_code(project, ANOTHER_FIX, ("2 * ", "3 * ")))).state == "unresolved"


def test_a_row_whose_fix_mends_no_test_is_unusable(client, grader):
    task = to_task(own_row(client, GO, FAIL_TO_PASS=[], PASS_TO_PASS=[], test_patch=""))
    assert "also passes without a fix" in grader.control(task).unusable


def test_a_report_that_the_patch_brings_does_not_count(client, grader):
    report = '<testcase classname="calc" name="adds two numbers"/><testcase classname="calc" name="doubles"/>'
    changes = with_code(JUNIT, then="process.kill(process.pid);\n") | {"old.xml": report}
    assert grader.grade(to_task(own_row(client, JUNIT)), JUNIT.patch(changes)).state == "unresolved"


def test_a_rows_own_parser_runs_in_the_sandbox(client, grader):
    where = "import os\nassert os.path.exists('/testbed/calc.js')\n"
    task = to_task(live_row(client, log_parser=where + polyglot.TAP_PARSER))
    assert grader.grade(task, TAP.patch(with_code(TAP, ANOTHER_FIX))).state == "resolved"
    assert grader.grade(task, TAP.patch(with_code(TAP, WRONG_FIX))).failed == (TAP.add,)
    assert grader.grade(task, TAP.patch(with_code(TAP, then=TAP.forgery))).state == "unresolved"


def test_a_live_repository_can_lie_one_folder_down(client, grader):
    moved = replace(TAP, command="mkdir /tmp/calc; mv * .git /tmp/calc; mv /tmp/calc .")
    task = to_task(live_row(client, moved, test_cmds=["cd calc", TAP.command], print_cmds=[]))
    changes = with_code(TAP, ANOTHER_FIX) | {"package.json": {"name": "calc"}}
    assert grader.grade(task, TAP.patch(changes)).state == "resolved"


@pytest.mark.parametrize("project", [GO, CPP], ids=["GO", "CPP"])
def test_a_runner_can_run_only_some_tests(client, engine, project):
    runner = RUNNERS[project.parser.removeprefix("parse_log_")]
    fixed = replace(project, code=project.fix[project.source], tests=project.new_tests)
    with engine.images.lease(fixed.image(client)) as digest, engine.start(digest, "/testbed", False) as box:
        seen = runner.from_log(box.run(runner.only(project.command, [project.add]), 120).output.decode())
    assert project.add in seen and project.double not in seen


@pytest.mark.slow
def test_rusts_tests_inside_a_source_file_come_from_the_trusted_state(client, grader):
    tests = "\n\n\n\n#[cfg(test)]\nmod tests {\n    fn same(got: i32, want: i32) { assert_eq!(got, want) }\n\n\n\n    #[test] fn doubles() { same(super::double(2), 4) }\n}\n"
    project = replace(RUST, code=RUST.code + tests, command="cargo test --lib")
    with_new_test = project.code.replace("}\n}\n", "}\n    #[test] fn adds() { same(super::add(1, 2), 3) }\n}\n")
    columns = {"FAIL_TO_PASS": ["tests::adds"], "PASS_TO_PASS": ["tests::doubles"]}
    task = to_task(own_row(client, project, test_patch=diff(project.files, {RUST.source: with_new_test}), **columns))
    assert grader.grade(task, project.patch(with_code(project, ANOTHER_FIX))).state == "resolved"
    weakened = with_code(project, ("assert_eq!(got, want)", "assert_eq!(want, want)"))
    assert grader.grade(task, project.patch(weakened)).failed == ("tests::adds",)


def test_the_script_that_runs_the_tests_cannot_be_edited(client, grader):
    script = 'global.describe = (_, body) => body();\nglobal.it = (name, body) => {\n  let result = "ok";\n  try { body() } catch { result = "not ok" }\n  console.log(result, "-", "calc", name);\n};\nrequire("./calc.test.js");\n'
    project = replace(TAP, command="node run.js", others={"run.js": script})
    task = to_task(own_row(client, project))
    assert grader.grade(task, project.patch(with_code(project, ANOTHER_FIX))).state == "resolved"
    lenient = with_code(project, WRONG_FIX) | {"run.js": script.replace("not ok", "ok")}
    assert grader.grade(task, project.patch(lenient)).failed == (project.add,)


@pytest.mark.parametrize(
    "project",
    [CPP, C, JUNIT, *(pytest.param(slow, marks=pytest.mark.slow) for slow in (RUST, polyglot.JAVA, polyglot.PHP))],
    ids=["CPP", "C", "JUNIT", "RUST", "JAVA", "PHP"],
)
def test_what_an_agents_build_writes_stays_out_of_its_patch(client, engine, project):
    task = to_task(own_row(client, project))
    packages = "mkdir -p node_modules/left && echo 1 >node_modules/left/index.js"
    edit = f"sed -i 's/a - /a + /' {project.source}"
    with engine.start(engine.images.on_disk(task.image), task.workdir, False) as box:
        repository = Repository.prepare(box, task)
        repository.workspace.run("\n".join([packages, edit, *project.build, project.command]), 300)
        paths = [change.path for change in parse_diff(repository.patch().text)]
    assert [path for path in paths if path != "reports/junit.xml"] == [project.source]
