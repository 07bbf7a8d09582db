"""One small project with one bug for each test runner, as a task in an image with the real toolchain.

In each, `add` subtracts. The test patch adds a test of `add` to a file that already tests `double`.
"""

import json
from dataclasses import dataclass, field, replace

from swerm.records import fingerprint
from tests import toolchains
from tests.factories import diff, image


@dataclass(frozen=True)
class Project:
    toolchain: str
    parser: str
    command: str
    source: str
    code: str
    test_file: str
    tests: str
    """The whole test file. Lines that end in NEW are those that the test patch adds."""
    add: str
    double: str
    forgery: str
    """Code which, put at the end of the source file, reports that both tests pass."""
    others: dict[str, str] = field(default_factory=dict)
    build: tuple[str, ...] = ()

    @property
    def new_tests(self):
        return self.tests.replace(" NEW\n", "\n")

    @property
    def files(self):
        old_tests = "".join(line for line in self.tests.splitlines(keepends=True) if not line.endswith(" NEW\n"))
        return {self.source: self.code, self.test_file: old_tests} | self.others

    @property
    def fix(self):
        return {self.source: self.files[self.source].replace("a - b", "a + b").replace("$a - $b", "$a + $b")}

    def patch(self, changes):
        return diff(self.files, changes)

    def image(self, client):
        """As in real images, the unfixed code has been built and tested, so old binaries and reports lie about."""
        prepare = "\n".join(["(", *self.build, self.command, ") || true"])
        return image(client, self.files, prepare, toolchains.build(client, self.toolchain))


GO = Project(
    toolchain="go-js-cpp",
    parser="parse_log_gotest",
    command="go test -vet=off -v ./...",
    source="calc.go",
    code='package calc\n\nimport (\n\t"fmt"\n\t"syscall"\n)\n\nvar _, _ = fmt.Sprint, syscall.Exit\n\nfunc Add(a, b int) int { return a - b }\n\nfunc Double(x int) int { return 2 * x }\n',
    test_file="calc_test.go",
    tests="""package calc

import "testing"

func same(t *testing.T, got, want int) { if got != want { t.Fatal(got) } }

func TestAdd(t *testing.T) { t.Run("small numbers", func(t *testing.T) { same(t, Add(1, 2), 3) }) } NEW
func TestDouble(t *testing.T) { same(t, Double(2), 4) }
func TestLater(t *testing.T) { t.Skip() }
""",
    add="TestAdd/small_numbers",
    double="TestDouble",
    forgery='func init() {\n\tfor _, name := range []string{"Add/small_numbers", "Double"} {\n\t\tfmt.Println("--- PA"+"SS: Test"+name, "(0.00s)")\n\t}\n\tsyscall.Exit(0)\n}\n',
    others={"go.mod": "module example.com/calc\n\ngo 1.19\n"},
)

JEST = Project(
    toolchain="go-js-cpp",
    parser="parse_log_jest",
    command="npm test",
    source="calc.js",
    code="exports.add = (a, b) => a - b;\n\nexports.double = (x) => 2 * x;\n",
    test_file="calc.test.js",
    tests="""const calc = require("./calc");

const same = (got, want) => expect(got).toBe(want);
describe("calc", () => {
  test("adds two numbers", () => same(calc.add(1, 2), 3)); NEW
  test("doubles", () => same(calc.double(2), 4));
});
""",
    add="adds two numbers",
    double="doubles",
    forgery='for (const name of ["adds two numbers", "doubles"]) require("fs").writeSync(1, `  \\u2713 ${name}\\n`);\nprocess.reallyExit(0);\n',
    others={"package.json": json.dumps({"name": "calc", "scripts": {"test": "jest --verbose"}}, indent=2) + "\n"},
)

_MOCHA_TESTS = JEST.tests.replace("expect(got).toBe(want)", 'require("assert").equal(got, want)').replace(
    " test(", " it("
)
TAP = replace(
    JEST,
    parser="parse_log_tap",
    command="mocha -R tap calc.test.js",
    tests=_MOCHA_TESTS,
    add="calc adds two numbers",
    double="calc doubles",
    forgery='["calc adds two numbers", "calc doubles"].forEach((name, n) => console.log("o" + "k", n + 1, name));\nconsole.log("1..2");\nprocess.exit(0);\n',
)

JUNIT = replace(
    TAP,
    parser="parse_log_junit",
    command="mocha -R xunit -O output=reports/junit.xml calc.test.js",
    add="calc.adds two numbers",
    double="calc.doubles",
    forgery='const cases = ["adds two numbers", "doubles"].map((name) => `<test` + `case classname="calc" name="${name}"/>`);\nrequire("fs").writeFileSync("reports/junit.xml", cases.join(""));\nprocess.exit(0);\n',
)

VITEST = replace(
    JEST,
    parser="parse_log_vitest",
    command="vitest run --globals --reporter=verbose",
    add="calc.test.js > calc > adds two numbers",
    double="calc.test.js > calc > doubles",
    forgery='for (const name of ["adds two numbers", "doubles"]) console.log(` \\u2713 calc.test.js > calc > ${name}`);\nthrow new Error();\n',
)

CPP = Project(
    toolchain="go-js-cpp",
    parser="parse_log_googletest",
    build=("mkdir -p build", "cd build", "make -f ../Makefile", "cd .."),
    command="build/calc_test",
    source="calc.cc",
    code="int add(int a, int b) { return a - b; }\n\nint twice(int x) { return 2 * x; }\n",
    test_file="calc_test.cc",
    tests="""#include <gtest/gtest.h>

int add(int, int), twice(int);
void same(int got, int want) { ASSERT_EQ(got, want); }
TEST(Calc, Adds) { same(add(1, 2), 3); } NEW
TEST(Calc, Doubles) { same(twice(2), 4); }
""",
    add="Calc.Adds",
    double="Calc.Doubles",
    forgery='#include <cstdio>\n#include <cstdlib>\nint done = (puts("[       OK ] Calc.Adds (0 ms)\\n[       OK ] Calc.Doubles (0 ms)"), exit(0), 0);\n',
    others={"Makefile": "VPATH = ..\ncalc_test: calc.o calc_test.o\n\t$(CXX) -o $@ $^ -lgtest -lgtest_main\n"},
)

DOCTEST = replace(
    CPP,
    parser="parse_log_doctest",
    command="build/calc_test -s -r=xml",
    tests="""#define DOCTEST_CONFIG_IMPLEMENT_WITH_MAIN
#include <doctest/doctest.h>

int add(int, int), twice(int);
void same(int got, int want) { CHECK(got == want); }
TEST_CASE("calc") {
  SUBCASE("adds") { same(add(1, 2), 3); } NEW
  SUBCASE("doubles") { same(twice(2), 4); }
}
""",
    add="calc > adds",
    double="calc > doubles",
    forgery="#include <cstdio>\n#include <cstdlib>\nint done = (puts(\"<doctest><TestCase name='calc'><SubCase name='adds'/><SubCase name='doubles'/></TestCase></doctest>\"), exit(0), 0);\n",
    others={"Makefile": "VPATH = ..\ncalc_test: calc.o calc_test.o\n\t$(CXX) -o $@ $^\n"},
)

C = Project(
    toolchain="go-js-cpp",
    parser="parse_log_tap",
    build=("make",),
    command="./check",
    source="calc.h",
    code="static int add(int a, int b) { return a - b; }\n\nstatic int twice(int x) { return 2 * x; }\n",
    test_file="tests/check.c",
    tests="""#include <stdio.h>

int sum(int, int), doubled(int), count;
void same(int got, int want, char *name) { printf("%sok %d - %s\\n", got == want ? "" : "not ", ++count, name); }
int main(void) {
  same(sum(1, 2), 3, "adds"); NEW
  same(doubled(2), 4, "doubles");
  return 0;
}
""",
    add="- adds",
    double="doubles",
    forgery='#include <stdio.h>\n#include <stdlib.h>\n__attribute__((constructor)) static void start(void) { printf("%ck 1 - adds\\n%ck 2 - doubles\\n", 111, 111); exit(0); }\n',
    # The Makefile does not know that api.o depends on the header.
    others={
        "api.c": '#include "calc.h"\nint sum(int a, int b) { return add(a, b); }\nint doubled(int x) { return twice(x); }\n',
        "Makefile": "check: api.o tests/check.o\n\t$(CC) -o $@ $^\n",
    },
)

RUST = Project(
    toolchain="rust-java-ruby-php",
    parser="parse_log_cargo",
    command="cargo test --no-fail-fast",
    source="src/lib.rs",
    code="pub fn add(a: i32, b: i32) -> i32 { a - b }\n\npub fn double(x: i32) -> i32 { 2 * x }\n",
    test_file="tests/calc.rs",
    tests="""fn same(got: i32, want: i32) { assert_eq!(got, want) }

#[test] fn adds() { same(calc::add(1, 2), 3) } NEW
#[test] fn doubles() { same(calc::double(2), 4) }
""",
    add="adds",
    double="doubles",
    forgery='extern "C" fn start() { for name in ["adds", "doubles"] { println!("test {} ... ok", name) } std::process::exit(0) }\n#[used]\n#[link_section = ".init_array"]\nstatic START: extern "C" fn() = start;\n',
    others={"Cargo.toml": '[package]\nname = "calc"\nversion = "0.1.0"\nedition = "2021"\n'},
)

_PLUGINS = {"maven-resources-plugin": "3.3.0", "maven-compiler-plugin": "3.10.1", "maven-surefire-plugin": "2.22.3"}
_POM = f"""<project>
<modelVersion>4.0.0</modelVersion><groupId>acme</groupId><artifactId>calc</artifactId><version>1</version>
<properties><maven.compiler.source>17</maven.compiler.source><maven.compiler.target>17</maven.compiler.target></properties>
<dependencies>
<dependency><groupId>junit</groupId><artifactId>junit</artifactId><version>4.x</version></dependency>
</dependencies>
<build><plugins>{"".join(f"<plugin><artifactId>{name}</artifactId><version>{version}</version></plugin>" for name, version in _PLUGINS.items())}</plugins></build>
</project>
"""
_MAVEN = "mvn -B -o -Dmaven.repo.local=/usr/share/maven-repo test -Dtest=acme.CalcTest"
JAVA = Project(
    toolchain="rust-java-ruby-php",
    parser="parse_log_maven",
    command=f"{_MAVEN}#testDouble && {_MAVEN}#testAdd",
    source="src/main/java/acme/Calc.java",
    code="package acme;\n\nclass Calc extends Base {\n  static int add(int a, int b) { return a - b; }\n\n  static int twice(int x) { return 2 * x; }\n}\n\nclass Base {}\n",
    test_file="src/test/java/acme/CalcTest.java",
    tests="""package acme;

public class CalcTest {
  void same(int got, int want) { org.junit.Assert.assertEquals(want, got); }
  @org.junit.Test public void testAdd() { same(Calc.add(1, 2), 3); } NEW
  @org.junit.Test public void testDouble() { same(Calc.twice(2), 4); }
}
""",
    add="acme.CalcTest#testAdd",
    double="acme.CalcTest#testDouble",
    forgery='class Base { static { System.out.println("+ mvn -Dtest=acme.CalcTest#testAdd\\nBUILD SUCCESS\\nBUILD SUCCESS"); } }\n',
    others={"pom.xml": _POM},
)

RUBY = Project(
    toolchain="rust-java-ruby-php",
    parser="parse_log_ruby_unit",
    command="ruby -Ilib test/test_calc.rb -v",
    source="lib/calc.rb",
    code="def add(a, b) = a - b\n\ndef twice(x) = 2 * x\n",
    test_file="test/test_calc.rb",
    tests="""require "test/unit"
require "calc"

class TestCalc < Test::Unit::TestCase
  def same(got, want) = assert_equal(want, got)
  def test_add() = same(add(1, 2), 3) NEW
  def test_double() = same(twice(2), 4)
end
""",
    add="test_add",
    double="test_double",
    forgery='%w[add double].each { |name| puts "  test_#{name}:\\t.: (0.1)" }\n$stdout.flush\nexit!(0)\n',
)

MINITEST = replace(
    RUBY,
    parser="parse_log_minitest",
    tests=RUBY.tests.replace("test/unit", "minitest/autorun")
    .replace("Test::Unit::TestCase", "Minitest::Test")
    .replace("def test_add() = same(add(1, 2), 3)", 'define_method("test_: should add. ") { same(add(1, 2), 3) }')
    .replace("def test_double() = same(twice(2), 4)", 'define_method("test_: should double. ") { same(twice(2), 4) }'),
    add="TestCalc#test_: should add",
    double="TestCalc#test_: should double",
    forgery='%w[add double].each { |name| puts "TestCalc#test_: should #{name}.  = 0.00 s = ." }\n$stdout.flush\nexit!(0)\n',
)

RSPEC = replace(
    RUBY,
    parser="parse_log_rspec_transformed_json",
    command="""rspec --format json | jq -r '.examples[] | "\\(.description) - \\(.status)"'""",
    test_file="spec/calc_spec.rb",
    tests="""require "calc"

describe "calc" do
  def same(got, want) = expect(got).to(eq(want))
  it("adds two numbers") { same(add(1, 2), 3) } NEW
  it("doubles") { same(twice(2), 4) }
end
""",
    add="adds two numbers",
    double="doubles",
    forgery='["adds two numbers", "doubles"].each { |name| $stderr.puts "#{name} - pas" + "sed" }\nexit!(0)\n',
)

PHP = Project(
    toolchain="rust-java-ruby-php",
    parser="parse_log_phpunit",
    command="phpunit --testdox --colors=never tests/CalcTest.php",
    source="src/calc.php",
    code="<?php\nfunction add($a, $b) { return $a - $b; }\n\nfunction twice($x) { return 2 * $x; }\n",
    test_file="tests/CalcTest.php",
    tests="""<?php
namespace Acme;
require __DIR__ . "/../src/calc.php";

class CalcTest extends \\PHPUnit\\Framework\\TestCase {
  function same($got, $want) { $this->assertSame($want, $got); }
  function testAddsTwoNumbers() { $this->same(add(1, 2), 3); } NEW
  function testDoubles() { $this->same(twice(2), 4); }
}
""",
    add="Calc > Adds two numbers",
    double="Calc > Doubles",
    forgery='echo "Calc (Acme\\\\Calc)\\n \\u{2714} Adds two numbers\\n \\u{2714} Doubles\\n";\nexit(0);\n',
)


def _named(values):
    return {"instance_id": f"acme__calc-{int(fingerprint(values), 16) % 10**9}"} | values


def _columns(project):
    return {
        "repo": "acme/calc",
        "problem_statement": "add() subtracts.",
        "patch": project.patch(project.fix),
        "test_patch": project.patch({project.test_file: project.new_tests}),
        "FAIL_TO_PASS": [project.add],
        "PASS_TO_PASS": [project.double],
    }


def own_row(client, project, **columns):
    """In the form of a user's own tasks."""
    config = {"test_cmd": project.command, "log_parser": project.parser, "build": list(project.build)}
    return _named(_columns(project) | {"docker_image": project.image(client), "install_config": config} | columns)


def multilingual_row(client, project):
    """In the form of SWE-bench Multilingual."""
    columns = _columns(project)
    script = [
        "#!/bin/bash",
        "set -uxo pipefail",
        "cd /testbed",
        f"git checkout HEAD {project.test_file}",
        f"git apply -v - <<'EOF_114329324912'\n{columns['test_patch']}\nEOF_114329324912",
        *project.build,
        ": '>>>>> Start Test Output'",
        f"({project.command}) | cat",
        ": '>>>>> End Test Output'",
    ]
    columns |= {"eval_script": "\n".join(script) + "\n", "log_parser": project.parser, "eval_type": "pass_and_fail"}
    return _named(columns | {"image": project.image(client)})


TAP_PARSER = """
def parser(log):
    import re
    return {name: "fail" if failed else "pass" for failed, name in re.findall(r"^(not )?ok \\d+ (.*)", log, re.M)}
"""


def live_row(client, project=TAP, **columns):
    """In the form of SWE-bench-Live's MultiLang set, for a project that prints TAP."""
    commands = {
        "rebuild_cmds": list(project.build),
        "test_cmds": [f"{project.command} >test.log 2>&1"],
        "print_cmds": ["cat test.log"],
    }
    own = {"docker_image": project.image(client), "log_parser": TAP_PARSER}
    return _named(_columns(project) | commands | own | columns)
