"""Which files are tests, settings, manifests and build output in each language besides Python."""

from swerm.labelers.runners.files import Files
from swerm.labelers.runners.inline_tests import restore_inline_tests
from swerm.labelers.runners.makefile import restore_test_recipes
from swerm.labelers.runners.package_json import restore_test_settings
from swerm.labelers.runners.python import PYTHON

# Projects in every language drive their builds with make.
_MAKE = Files(manifests=("Makefile", "GNUmakefile", "makefile", "*.mk"), mixed={"*[Mm]akefile": restore_test_recipes})

GO = _MAKE | Files(
    source=("*.go",),
    tests=(r"_test\.go$", r"(^|/)testdata/", r"(^|/)vendor/github\.com/(stretchr|onsi)/"),
    manifests=("go.mod", "go.sum", "go.work"),
)

RUST = _MAKE | Files(
    source=("*.rs",),
    tests=(r"^(?!(.*/)?src/)(.*/)?tests/", r"\.snap$"),
    settings_paths=(r"(^|/)\.cargo/config(\.toml)?$", r"(^|/)\.config/nextest\.toml$"),
    manifests=("Cargo.toml", "Cargo.lock", "build.rs"),
    mixed={"*.rs": restore_inline_tests},
    built=(r"(^|/)target/([\w.-]+/)?(debug|release)/", r"(^|/)target/(CACHEDIR\.TAG|\.rustc_info\.json)$"),
)

JAVASCRIPT = _MAKE | Files(
    source=("*.js", "*.jsx", "*.mjs", "*.cjs", "*.ts", "*.tsx", "*.mts", "*.cts", "*.vue", "*.svelte"),
    tests=(r"\.(tests?|spec)\.[cm]?[jt]sx?$", r"(^|/)__(tests|mocks|snapshots|fixtures)__/", r"\.snap$"),
    likely_tests=("test.js", "test.[cm]js", "test.ts", "test-*.js", "*[-_]test.js"),
    settings=(
        *("jest.config.*", "jest.setup.*", "jest-preset.*", "setupTests.*", "vitest.config.*", "vitest.setup.*"),
        *("vitest.workspace.*", ".mocharc*", "mocha.opts", "karma.conf.*", "ava.config.*", ".taprc", "jasmine.json"),
        *(".npmrc", ".yarnrc*"),
    ),
    manifests=("package.json", "vite.config.*", "babel.config.*", ".babelrc*", "tsconfig*.json"),
    mixed={"package.json": restore_test_settings},
    built=(r"(^|/)node_modules(/|$)", r"(^|/)\.nyc_output/", r"\.tsbuildinfo$"),
)

JAVA = _MAKE | Files(
    source=("*.java", "*.kt", "*.groovy"),
    tests=(r"(^|/)src/(test|testFixtures|integrationTest)/",),
    likely_tests=("*Test.java", "*Tests.java", "Test*.java"),
    settings=("junit-platform.properties", "testng.xml", "mvnw", "gradlew"),
    settings_paths=(r"(^|/)\.mvn/", r"(^|/)gradle/wrapper/", r"(^|/)src/main/java/(org/)?(junit|testng|assertj)/"),
    manifests=("pom.xml", "build.xml", "*.gradle", "*.gradle.kts", "gradle.properties"),
    built=(
        r"\.class$",
        r"(^|/)target/((test-)?classes|surefire(-reports)?|maven-status|generated-(test-)?sources)/",
        r"(^|/)(\.gradle|build/(classes|test-results))/",
    ),
)

C_AND_CPP = _MAKE | Files(
    source=("*.c", "*.h", "*.cc", "*.cpp", "*.cxx", "*.hh", "*.hpp"),
    tests=(r"(^|/)(gtest|gmock|googletest|catch2|doctest)/", r"(^|/)(doctest\.h|catch\.hpp)$"),
    likely_tests=tuple(
        f"{name}.{ending}"
        for name in ("test", "tests", "test[-_]*", "*[-_]test", "*[-_]tests", "*_unittest")
        for ending in ("c", "cc", "cpp", "cxx")
    ),
    settings=("CTestConfig.cmake", "CTestCustom.cmake"),
    manifests=("CMakeLists.txt", "*.cmake", "Makefile.am", "Makefile.in", "configure.ac", "meson.build"),
    built=(r"\.(o|a|lo|la|gch|gcda|gcno)$", r"(^|/)CMakeFiles/", r"(^|/)(CMakeCache\.txt|CTestTestfile\.cmake)$"),
)

RUBY = _MAKE | Files(
    source=("*.rb",),
    tests=(r"_spec\.rb$", r"(^|/)spec/support/", r"\.feature$", r"(^|/)features/(support|step_definitions)/"),
    likely_tests=("test_*.rb", "*_test.rb"),
    settings=(".rspec", ".rspec-local", "spec_helper.rb", "rails_helper.rb", "cucumber.yml", ".simplecov"),
    # A file by the runner's name in `lib` would be loaded in its place.
    settings_paths=(r"(^|/)\.bundle/config$", r"^lib/(minitest|rspec|test/unit)(\.rb$|/)"),
    manifests=("Gemfile", "Gemfile.lock", "*.gemspec", "Rakefile"),
    built=(r"(^|/)vendor/bundle/",),
)

PHP = _MAKE | Files(
    source=("*.php",),
    tests=(r"\.phpt$", r"(^|/)Tests/"),
    likely_tests=("*Test.php",),
    settings=("phpunit.xml", "phpunit.xml.dist", "phpunit.dist.xml", "Pest.php"),
    manifests=("composer.json", "composer.lock"),
    built=(r"^vendor/(autoload\.php$|(bin|composer|phpunit|sebastian)/)", r"(^|/)\.phpunit\.(result\.)?cache"),
)

ANY = PYTHON | GO | RUST | JAVASCRIPT | JAVA | C_AND_CPP | RUBY | PHP
"""For a format that runners of every language write, such as TAP."""
