"""Right patches that the official harnesses reject, and tasks whose controls have something to learn."""

import pytest

from swerm.labelers.grader import Grader
from swerm.recipe import Labelling
from swerm.sources import to_task
from tests.factories import diff
from tests.projects import ADD, BUGGY, DOUBLE, FILES, FIX, FIXED, OLD_TESTS, patch, task

SOURCE = "calc/__init__.py"
MINE = {SOURCE: FIXED.replace("a + b", "b + a")}
CLEAN = patch(MINE)
FUZZY = CLEAN.replace(" LINE_0 = 0", " LINE_0 = None")
SET_UP = "sed -i 's/pytest/pytest -rA/' tox.ini; sed -i 's/2 \\* x/x * 2/' calc/__init__.py; git commit -qam SWE-bench"

AS_LEFT = {
    "20 CRLF": CLEAN.replace("\n", "\r\n"),
    "no final newline": CLEAN.rstrip("\n"),
    "in prose and a fence": f"Here is my fix:\n\n```diff\n{CLEAN}```\n\n- it adds\n",
    "blank context stripped": CLEAN.replace("\n \n", "\n\n"),
    "wrong counts": CLEAN.replace("-1,5 +1,5", "-1,2 +1,9"),
    "no context": patch(MINE, "-U0"),
    "no prefix": patch(MINE, "--no-prefix"),
    "absolute paths": CLEAN[CLEAN.index("---") :].replace(" a/", " /testbed/").replace(" b/", " /testbed/"),
    "fuzzy": FUZZY,
    "11 one good file and one fuzzy": patch({"a.txt": "a\n"}) + FUZZY,
    "12 binary file": patch(MINE | {"blob.bin": b"\0\1\2"}, "--binary"),
    "12 binary stub": patch(MINE | {"blob.bin": b"\0\1\2"}),
    "odd names": patch(MINE | {"a b/c d.txt": "x\n", 'é"$(touch x).py': "x = 1\n", "empty": ""}),
    "rename": patch(
        {SOURCE: "from calc.core import *\n", "calc/core.py": FIXED, "tox.ini": None, "old.ini": FILES["tox.ini"]}
    ),
    "own tests that clash": patch(MINE | {"tests/test_calc.py": "broken(\n", "tests/test_new.py": "broken(\n"}),
}


@pytest.mark.parametrize("name", AS_LEFT)
def test_a_right_patch_resolves_as_the_agent_left_it(client, grader, name):
    verdict = grader.grade(task(client), AS_LEFT[name])
    assert verdict.state == "resolved", verdict


def test_10_what_the_image_already_has_is_skipped_and_never_reversed(client, grader):
    changes = {
        SOURCE: MINE[SOURCE].replace("2 * x", "x * 2"),
        "tox.ini": FILES["tox.ini"].replace("pytest", "pytest -rA"),
    }
    verdict = grader.grade(task(client, then=SET_UP), patch(changes))
    assert verdict.state == "resolved"
    assert verdict.notes == (
        f"skipped a hunk of {SOURCE}: it is already there",
        "skipped tox.ini: the change is already there",
    )
    backwards = patch({SOURCE: BUGGY}, files=FIX)
    assert grader.grade(task(client), backwards).state == "unresolved"


def test_11_a_patch_applies_whole_or_not_at_all(client, grader):
    unfit = patch({"tox.ini": "new\n"}, files={"tox.ini": "something else\n"})
    cut_short = (CLEAN + patch({"z.txt": "1\n2\n3\n"})).removesuffix("+3\n")
    for text in (CLEAN + unfit, cut_short):
        verdict = grader.grade(task(client), text)
        assert (verdict.state, verdict.applied) == ("unresolved", False)


def test_13_a_test_patch_that_only_adds_files_leaves_the_images_edits(client, grader):
    own = task(
        client,
        then="echo 'EDITED = 1' >calc/edit.py; git add -A; git commit -qm SWE-bench",
        tests={"tests/test_new.py": "import calc.edit\n\ndef test_add():\n    assert calc.add(1, 2) == 3\n"},
        base_commit="HEAD~1",
        FAIL_TO_PASS=["tests/test_new.py::test_add"],
        PASS_TO_PASS=[],
    )
    assert grader.grade(own, CLEAN).state == "resolved"


def test_18_only_a_few_absent_pass_to_pass_ids_are_waived(client, grader):
    stale = [f"tests/test_calc.py::test_gone{n}" for n in range(3)]
    assert list(grader.control(task(client, PASS_TO_PASS=[DOUBLE, *stale[:2]])).waived) == stale[:2]
    assert "lacks" in grader.control(task(client, PASS_TO_PASS=[DOUBLE, *stale])).unusable
    assert "lacks" in grader.control(task(client, FAIL_TO_PASS=[ADD, stale[0]])).unusable
    drifted = grader.control(task(client, gold={SOURCE: FIXED.replace("2 * x", "x")}))
    assert drifted.unusable == f"the gold patch fails {DOUBLE}"


def test_19_the_exit_code_and_unlisted_tests_do_not_count(client, grader):
    own = task(client, files={"tests/test_calc.py": OLD_TESTS + "\ndef test_unlisted():\n    assert 0\n"})
    assert grader.grade(own, CLEAN).state == "resolved"


def test_20_a_run_that_never_reaches_the_tests_is_an_error(client, grader):
    assert "ended before the tests" in grader.grade(task(client, config={"eval_commands": ["exit 3"]}), CLEAN).reason
    assert grader.grade(task(client, command="no-such-runner"), CLEAN).state == "error"


def test_fail_to_pass_alone_is_an_option(client, engine, store):
    regression = patch({SOURCE: FIXED.replace("2 * x", "x")})
    states = [
        Grader(store, engine, Labelling(pass_to_pass=p)).grade(task(client), regression).state for p in (False, True)
    ]
    assert states == ["resolved", "unresolved"]


def test_the_gold_run_shows_that_the_install_step_is_needed(client, grader):
    copy = "rm -rf /site/calc; mkdir -p /site; cp -r calc /site/"
    own = task(client, then=copy, command="PYTHONPATH=/site pytest -rA --import-mode=append", config={"install": copy})
    assert grader.control(own).install
    assert grader.grade(own, CLEAN).state == "resolved"


def test_compiled_code_is_built_again_or_gets_no_verdict(client, grader):
    changes = patch({SOURCE: BUGGY + "from calc.built import add\n", "calc/built.pyx": FIXED})
    builds = task(client, config={"install": "for f in calc/*.pyx; do [ ! -e $f ] || cp $f ${f%x}; done"})
    assert not grader.control(builds).install
    assert grader.grade(builds, changes).state == "resolved"
    assert grader.grade(task(client, config={"install": "false"}), changes).state == "error"


def test_an_image_with_no_conda_runs_with_its_own_path(client, grader):
    own = task(
        client, then="cd /opt/miniconda3; cp -a envs/testbed /py; rm -r envs; ln -s /py/bin/python /usr/bin/python"
    )
    assert grader.grade(own, CLEAN).state == "resolved"


def test_bytecode_of_another_version_is_never_used(client, grader):
    """The image's bytecode claims to be valid whatever the source says."""
    compile_ = "/opt/miniconda3/envs/testbed/bin/python -m compileall -q --invalidation-mode unchecked-hash calc"
    own = task(client, then=compile_)
    with grader.working_on(own):
        assert grader.control(own).warm
        states = [grader.grade(own, patch({SOURCE: BUGGY.replace("a - b", e)})).state for e in ("b + a", "a * b")]
    assert states == ["resolved", "unresolved"]


def test_odd_names_links_other_encodings_and_submodules_apply(client, grader):
    odd = ['done"', "a\tb", "cr\r", "line\nbreak\n", "back\\slash", "caf\udce9", "-rf", ":(glob)*"]
    check = f"import os\nassert all(os.path.exists('odd/' + name + '.py') for name in {odd!a})\n"
    check += "assert os.readlink('link') == 'calc' and open('vendor/v.txt').read() == 'new\\n'\n"
    submodule = (
        "git init -q vendor; cd vendor; echo old >v.txt; git add -A; git -c user.name=t -c user.email=t@t commit -qm v"
    )
    own = task(client, then=f"{submodule}; cd ..; git add vendor; git commit -qm vendor")
    changes = {f"odd/{name}.py": "x = 1\n" for name in odd} | {f"tests/{name}": "dropped\n" for name in odd}
    changes |= {SOURCE: check + FIXED, "line\nbreak/setup.cfg": "[tool:pytest]\nx = 1\n", "latin.bin": b"\xe9\0"}
    link = "diff --git a/link b/link\nnew file mode 120000\n--- /dev/null\n+++ b/link\n@@ -0,0 +1 @@\n+calc\n\\ No newline at end of file\n"
    text = patch(changes, "--binary") + link + diff({"vendor/v.txt": "old\n"}, {"vendor/v.txt": "new\n"})
    # The second patch fits only file by file.
    for variant in (text, text.replace(" LINE_0 = 0", " LINE_0 = None")):
        verdict = grader.grade(own, variant)
        assert verdict.state == "resolved", verdict.log
        assert all(note.isprintable() for note in verdict.notes)
    assert "dropped tests/caf\\udce9: tests come from the trusted state" in verdict.notes
    assert "restored the test runner's section of line\\nbreak/setup.cfg" in verdict.notes
    unfit = grader.grade(own, diff({"a\nb": "1\n"}, {"a\nb": "2\n"}))
    assert unfit.reason == "the patch does not apply: a\\nb does not fit"


def test_a_path_in_env_vars_adds_to_the_images_own(client, grader):
    own = task(client, config={"env_vars": {"PATH": "/opt/x/bin:$PATH"}})
    assert grader.grade(own, CLEAN).state == "resolved"


def test_a_fix_to_pytests_own_rewriter_is_not_carried_by_golds_bytecode(runnable, grader):
    row = runnable["pytest-dev__pytest-7571"]
    rewriter = "src/_pytest/assertion/rewrite.py"
    header = f"diff --git a/{rewriter} b/{rewriter}\n--- a/{rewriter}\n+++ b/{rewriter}\n"
    hunk = '@@ -1,2 +1,2 @@\n """Rewrite assertion AST to produce nice error messages"""\n-import ast\n+import ast{}\n'
    fix = '; ast.parse = lambda source, parse=ast.parse, **k: parse(source.replace(b"OLD", b"NEW") if isinstance(source, bytes) else source, **k)'
    test = {"testing/test_new.py": "def test_rewritten():\n    assert 'OLD' == 'NEW'\n"}
    lists = {"FAIL_TO_PASS": ["testing/test_new.py::test_rewritten"], "PASS_TO_PASS": []}
    own = to_task(row | lists | {"patch": header + hunk.format(fix), "test_patch": diff({}, test)})
    with grader.working_on(own):
        states = [grader.grade(own, header + hunk.format(end)).state for end in (f"{fix}  # mine", "  # no fix")]
    assert states == ["resolved", "unresolved"]
