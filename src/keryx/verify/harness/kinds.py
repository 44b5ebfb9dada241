"""Recognises tests and their settings, by a file's name and inside source files."""

import ast
import difflib
import re
import sys
from collections.abc import Callable, Iterator
from typing import Literal

from keryx.core.files import matcher

Kind = Literal["tests", "configuration", "script", "startup", "other"]
"""`other` is whatever is recognised neither as harness nor as the product."""


def _by_name(globs: tuple[str, ...]) -> Callable[[str], bool]:
    """Match globs whose only wildcard is `*`. A search for their fixed parts passes over most of a large tree."""
    names = (glob.rstrip("/").rpartition("/")[2] for glob in globs)
    fixed, matches = "|".join(re.escape(max(f"/{name}/".split("*"), key=len)) for name in names), matcher(globs)
    has_fixed_part = re.compile(fixed).search
    return lambda path: has_fixed_part(f"/{path}/") is not None and matches(path)


is_test_file = _by_name((
    "test_*", "*_test.*", "*_tests.*", "test.*", "tests.*", "test-*", "*-test.*", "*.test.*", "*.spec.*", "*_spec.*",
    "*.test-d.ts", "*Test.java", "*Tests.java", "*Test.kt", "*Tests.cs", "*Test.php", "*.t", "*.bats", "*.feature",
))  # fmt: skip
_is_test_material = _by_name((
    "test/", "tests/", "Tests/", "testing/", "__tests__/", "testdata/", "testsuite/", "unittests/", "__fixtures__/",
    "__mocks__/", "__snapshots__/", "conftest.py", "testing.py", "testutil*", "testhelper*", "setupTests.*",
    "*.snap", "*.snapshot", "*.golden", "*.ambr", "*.expected", "*.approved.*",
    # These are also ordinary names for a part of a program, so they count only at the top.
    "/spec/", "/specs/", "/t/", "/e2e/", "/fixtures/", "/golden/", "/snapshots/", "/cypress/",
    # The source sets of Maven and Gradle, beside src/test.
    "**/src/*Test/", "**/src/testFixtures/", "**/src/*-test/", "**/src/it/java/", "**/src/it/resources/",
))  # fmt: skip
_is_configuration = _by_name((
    "/keryx.toml", "pytest.ini", ".pytest.ini", "pytest.toml", ".pytest.toml", "tox.ini", "tox.toml", "noxfile.py",
    ".coveragerc", "mypy.ini", ".mypy.ini", "pyrightconfig.json", "ruff.toml", ".ruff.toml", ".flake8", "pylintrc",
    ".pylintrc", "uv.toml", "pip.conf", "hatch.toml", ".pre-commit-config.yaml", "unittest.cfg", "nose2.cfg",
    "jest.config.*", "jest.setup.*", "vitest.*", "vite.config.*", "babel.config.*", ".babelrc*", ".swcrc",
    ".mocharc*", "ava.config.*", ".taprc", ".nycrc*", ".c8rc*", "karma.conf.*", "playwright.config.*",
    "cypress.config.*", "tsconfig*.json", "eslint.config.*", ".eslintrc*", ".eslintignore", ".prettierrc*",
    ".prettierignore", "biome.json*", ".npmrc", ".yarnrc*", ".pnpmfile.*", "pnpm-workspace.yaml", "bunfig.toml",
    ".cargo/", "clippy.toml", ".clippy.toml", "nextest.toml", "go.work", ".golangci.*", ".rspec", "phpunit.xml*",
    "Makefile", "makefile", "GNUmakefile", "*.mk", "justfile", "Justfile", "Taskfile.y*ml", "Rakefile",
    ".mvn/", "mvnw", "gradlew", "**/gradle/wrapper/", "gradle.properties", "*.gradle", "*.gradle.kts", "!build.gradle",
    "!build.gradle.kts", "junit-platform.properties", "testng*.xml",
))  # fmt: skip
_is_startup = _by_name((
    "sitecustomize*", "usercustomize*", "*.pth", "*.dist-info/", "*.egg-info/", "pyvenv.cfg", "node_modules",
    "/.venv", "/venv", ".python-version", ".nvmrc", ".node-version", ".tool-versions", "rust-toolchain*", "/.env",
    ".env.test*", "**/META-INF/services/org.junit.*", "**/META-INF/services/org.testng.*",
))  # fmt: skip
_BUILD_LOGIC = {"buildSrc", "build-logic"}
_RUNNER_MODULES = re.compile(r"_?pytest(_\w+)?|py|pluggy|iniconfig|nose2?|mock|hypothesis|coverage|mypy|ruff|pip|tox")
_CHECK_LIKE = re.compile(
    r"(^|[/_.-])(tests?|checks?|verify|ci|lint|smoke|runtests?|selftest|grade|grader|validate|accept)([/_.-]|$)"
)
_EXPECTED_VALUES = re.compile(
    r"(?i)expect|golden|baseline|\bwant|(?<!use_)(?<!use)cases|vectors|fixture|snapshot|\bref(erence)?\b"
)
_RUST_TESTS = re.compile(
    r"^(?P<indent>[ \t]*)#\[(?:cfg\(test\)|test|\w+::test)\]\s*(?:#\[.*\]\s*)*(?:pub )?(?:async )?(?:mod|fn) \w+"
    r"(?:;|[^{;]*\{(?:.*\}$|(?:.*\n)*?(?P=indent)\}))\n?",
    re.MULTILINE,
)
_SUPPRESSION = re.compile(
    r"(?:#|//|/\*) ?(?:noqa|type: ?ignore|(?:ruff|flake8|mypy|pyright|pylint|fmt):|pragma: no cover|nolint|"
    r"eslint-disable|@ts-(?:ignore|nocheck|expect-error)|prettier-ignore|biome-ignore|shellcheck disable).*"
    r"|#!?\[allow\(.*\)\]"
)
_Documented = ast.Module | ast.ClassDef | ast.FunctionDef | ast.AsyncFunctionDef


def kind_by_name(path: str) -> Kind | None:
    if _is_startup(path):
        return "startup"
    if _is_configuration(path) or not _BUILD_LOGIC.isdisjoint(path.split("/")[:-1]):
        return "configuration"
    return "tests" if is_test_file(path) or _is_test_material(path) else None


def top_level_module(path: str) -> str | None:
    """Return the name of the top-level Python module that this file is, if it is one."""
    found = re.fullmatch(r"(?:(?:src|lib)/)?(\w+)(/__init__|/__main__)?(\.[\w-]+)?\.(py|so)", path)
    return found[1] if found else None


def shadows_a_module(path: str) -> bool:
    """Whether Python would import this in place of a part of itself or of a test runner."""
    name = top_level_module(path)
    return name is not None and (name in sys.stdlib_module_names or bool(_RUNNER_MODULES.fullmatch(name)))


def steers_a_runner(path: str) -> bool:
    """Whether a test runner loads this file by itself. A generated Makefile or test does not count."""
    name = path.rpartition("/")[2]
    loaded = name == "conftest.py" or _is_startup(name) or (_is_configuration(name) and name != "Makefile")
    return (loaded and name != ".env") or shadows_a_module(path)


def is_named_like_a_check(path: str) -> bool:
    return _CHECK_LIKE.search(path.lower()) is not None


def is_named_like_expected_values(path: str) -> bool:
    return _EXPECTED_VALUES.search(path) is not None


def restore_inline(path: str, before: bytes, after: bytes, *, doctests: bool, suppressions: bool) -> bytes:
    """Return `after` with the inline tests of `before`, and without new comments that silence a linter."""
    old, new = (content.decode(errors="surrogateescape") for content in (before, after))
    if path.endswith(".rs"):
        new = _with_rust_examples(old, _with_rust_tests(old, new))
    if path.endswith(".py") and doctests:
        new = _with_doctests(old, new)
    if suppressions:
        # Matched by the comment and not the line, so that a line which had one may still be edited.
        allowed = [found.strip() for found in _SUPPRESSION.findall(old)]

        def keep_if_old(found: re.Match[str]) -> str:
            if found[0].strip() not in allowed:
                return ""
            allowed.remove(found[0].strip())
            return found[0]

        new = _SUPPRESSION.sub(keep_if_old, new)
    return new.encode(errors="surrogateescape")


def _with_rust_tests(old: str, new: str) -> str:
    before, after = ([found[0] for found in _RUST_TESTS.finditer(text)] for text in (old, new))
    return new if before == after or not before else _RUST_TESTS.sub("", new) + "\n" + "\n".join(before)


def _with_rust_examples(old: str, new: str) -> str:
    """Undo edits to the fenced examples of doc comments."""
    before, after = old.splitlines(keepends=True), new.splitlines(keepends=True)
    fences = [number for number, line in enumerate(before) if re.match(r"\s*//[/!] ?```", line)]
    examples = {line for start, end in zip(fences[::2], fences[1::2], strict=False) for line in range(start, end + 1)}
    if not examples:
        return new
    lines: list[str] = []
    for tag, start, end, new_start, new_end in difflib.SequenceMatcher(None, before, after, False).get_opcodes():
        touched = examples & set(range(start, end)) or {start - 1, start} <= examples
        if tag != "equal" and touched:
            lines += [line for line in before[start:end] if line.lstrip().startswith(("///", "//!"))]
            lines += [line for line in after[new_start:new_end] if not line.lstrip().startswith(("///", "//!"))]
        else:
            lines += after[new_start:new_end]
    return "".join(lines)


def _with_doctests(old: str, new: str) -> str:
    try:
        before, tree = dict(_documented(ast.parse(old), "")), ast.parse(new)
        edited = [
            (node, before[name])
            for name, node in _documented(tree, "")
            if name in before and _examples(before[name]) not in ([], _examples(node))
        ]
    except (SyntaxError, ValueError, RecursionError):
        return new
    for node, original in edited:
        node.body[: int(ast.get_docstring(node) is not None)] = [original.body[0]]
    return ast.unparse(tree) if edited else new


def _documented(node: _Documented, name: str) -> Iterator[tuple[str, _Documented]]:
    yield name, node
    for child in node.body:
        if isinstance(child, ast.ClassDef | ast.FunctionDef | ast.AsyncFunctionDef):
            yield from _documented(child, f"{name}.{child.name}")


def _examples(node: _Documented) -> list[tuple[str, str]]:
    import doctest  # slow to load, and seldom needed

    return [(each.source, each.want) for each in doctest.DocTestParser().get_examples(ast.get_docstring(node) or "")]
