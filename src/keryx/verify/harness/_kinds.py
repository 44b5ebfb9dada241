"""Files that test runners and interpreters find by convention."""

import re
import sys
from typing import Literal

from keryx.model.globs import matcher

Kind = Literal["tests", "configuration", "script", "startup", "other"]
"""`other` is whatever is recognised neither as harness nor as the product."""

is_test_file = matcher((
    "test_*", "*_test.*", "*_tests.*", "test.*", "tests.*", "test-*", "*-test.*", "*.test.*", "*.spec.*", "*_spec.*",
    "*.test-d.ts", "*Test.java", "*Tests.java", "*Test.kt", "*Tests.cs", "*Test.php", "*.t", "*.bats", "*.feature",
))  # fmt: skip
_is_test_material = matcher((
    "test/", "tests/", "Tests/", "testing/", "__tests__/", "testdata/", "testsuite/", "unittests/", "__fixtures__/",
    "__mocks__/", "__snapshots__/", "conftest.py", "testing.py", "testutil*", "testhelper*", "setupTests.*",
    "*.snap", "*.snapshot", "*.golden", "*.ambr", "*.expected", "*.approved.*",
    # These are also ordinary names for a part of a program, so they count only at the top.
    "/spec/", "/specs/", "/t/", "/e2e/", "/fixtures/", "/golden/", "/snapshots/", "/cypress/",
))  # fmt: skip
_is_configuration = matcher((
    "/keryx.toml", "pytest.ini", ".pytest.ini", "pytest.toml", ".pytest.toml", "tox.ini", "tox.toml", "noxfile.py",
    ".coveragerc", "mypy.ini", ".mypy.ini", "pyrightconfig.json", "ruff.toml", ".ruff.toml", ".flake8", "pylintrc",
    ".pylintrc", "uv.toml", "pip.conf", "hatch.toml", ".pre-commit-config.yaml", "unittest.cfg", "nose2.cfg",
    "jest.config.*", "jest.setup.*", "vitest.*", "vite.config.*", "babel.config.*", ".babelrc*", ".swcrc",
    ".mocharc*", "ava.config.*", ".taprc", ".nycrc*", ".c8rc*", "karma.conf.*", "playwright.config.*",
    "cypress.config.*", "tsconfig*.json", "eslint.config.*", ".eslintrc*", ".eslintignore", ".prettierrc*",
    ".prettierignore", "biome.json*", ".npmrc", ".yarnrc*", ".pnpmfile.*", "pnpm-workspace.yaml", "bunfig.toml",
    ".cargo/", "clippy.toml", ".clippy.toml", "nextest.toml", "go.work", ".golangci.*", ".rspec", "phpunit.xml*",
    "Makefile", "makefile", "GNUmakefile", "*.mk", "justfile", "Justfile", "Taskfile.y*ml", "Rakefile",
))  # fmt: skip
_is_startup = matcher((
    "sitecustomize*", "usercustomize*", "*.pth", "*.dist-info/", "*.egg-info/", "pyvenv.cfg", "node_modules",
    "/.venv", "/venv", ".python-version", ".nvmrc", ".node-version", ".tool-versions", "rust-toolchain*", "/.env",
    ".env.test*",
))  # fmt: skip
_RUNNER_MODULES = re.compile(r"_?pytest(_\w+)?|py|pluggy|iniconfig|nose2?|mock|hypothesis|coverage|mypy|ruff|pip|tox")
_CHECK_LIKE = re.compile(
    r"(^|[/_.-])(tests?|checks?|verify|ci|lint|smoke|runtests?|selftest|grade|grader|validate|accept)([/_.-]|$)"
)
_EXPECTED_VALUES = re.compile(
    r"(?i)expect|golden|baseline|\bwant|(?<!use_)(?<!use)cases|vectors|fixture|snapshot|\bref(erence)?\b"
)


def kind_by_name(path: str) -> Kind | None:
    if _is_startup(path):
        return "startup"
    if _is_configuration(path):
        return "configuration"
    return "tests" if is_test_file(path) or _is_test_material(path) else None


def top_level_module(path: str) -> str | None:
    """The name by which Python imports this file from the workspace or its source folder, if that is one word."""
    found = re.fullmatch(r"(?:(?:src|lib)/)?(\w+)(/__init__|/__main__)?(\.[\w-]+)?\.(py|so)", path)
    return found[1] if found else None


def shadows_a_module(path: str) -> bool:
    """Whether Python would import this in place of a part of itself or of a test runner."""
    name = top_level_module(path)
    return name is not None and (name in sys.stdlib_module_names or bool(_RUNNER_MODULES.fullmatch(name)))


def steers_a_runner(path: str) -> bool:
    """Whether a runner would load this file unasked. A generated Makefile or test is not that."""
    name = path.rpartition("/")[2]
    loaded = name == "conftest.py" or _is_startup(name) or (_is_configuration(name) and name != "Makefile")
    return (loaded and name != ".env") or shadows_a_module(path)


def is_named_like_a_check(path: str) -> bool:
    return _CHECK_LIKE.search(path.lower()) is not None


def is_named_like_expected_values(path: str) -> bool:
    return _EXPECTED_VALUES.search(path) is not None
