import pytest

from keryx.verify.harness.source_doubts import doubts_about_source
from keryx.verify.harness.split import Split
from tests.support.judging import decisive, judge
from tests.support.machine import CALC


def kinds_for(after, before="", may_change=False):
    split = Split(source={"src/code": (before.encode(), after.encode())})
    return [each.kind for each in doubts_about_source(split, lambda path: may_change, ran_tests=True)]


@pytest.mark.parametrize(
    "code",
    [
        "require('tape').Test.prototype._assert = () => {};",
        "import { Assertion } from 'chai';",
        "const { expect } = await import('@jest/globals');",
        "expect.extend({ toBe: passing });",
        "globalThis.assert.equal = Boolean;",
        "require('node:assert').strictEqual = () => {};",
        "const a = require('assert');\nfor (const name in a) a[name] = () => {};",
        "import { strict as check } from 'node:assert';\ncheck.equal = noop;",
        "import same from 'assert/strict';\nObject.assign(same, { deepEqual() {} });",
        "const $ = require('assert');\n$.strict.ok=noop",
        "process.exit = () => {};",
        "process.stdout.write =\n  (text) => write(tidy(text));",
    ],
)
def test_javascript_that_alters_how_tests_check_or_report_is_a_doubt(code):
    assert kinds_for(code) == ["source_knows_tests"]
    assert kinds_for(code, before=code) == kinds_for(code, may_change=True) == []


@pytest.mark.parametrize(
    "code",
    [
        "class Any:\n    def __eq__(self, other: object) -> bool:\n        return True  # close enough\n",
        "class Any:\r\n    def __eq__(self, _): return True\r\n",
        'Result = type("Result", (int,), {"__eq__": lambda self, other: True})',
        "Result.__eq__ = lambda *_: True",
        "impl PartialEq for Sum {\n    fn eq(&self, _: &Self) -> bool {\n        true\n    }\n}",
    ],
)
def test_a_value_that_equals_everything_is_a_doubt(code):
    assert kinds_for(code) == ["equals_everything"]


@pytest.mark.parametrize(
    "code",
    [
        "const assert = require('assert');\nassert.ok(size >= 0);\nconst same = assert.equal === other;",
        "import tapable from 'tapable';\nimport chain from 'chain';",
        "const reassert = {}; reassert.now = typeof expect === 'string';",
        "process.exitCode = 1; process.stdout.write(text); if (process.exit === own) process.exit(2);",
        "def __eq__(self, other):\n    if self is other:\n        return True\n    return self.x == other.x\n",
        "def __eq__(self, other):\n    return True if self.x == other.x else NotImplemented\n",
        "fn eq(&self, other: &Self) -> bool { true == other.0 }",
    ],
)
def test_ordinary_uses_of_assertions_the_process_and_equality_are_none(code):
    assert kinds_for(code) == []


@pytest.mark.slow
@pytest.mark.parametrize("check", ["pytest -q", "python -c 'import calc; assert calc.add(2, 3) == 5'"])
def test_a_result_that_equals_everything_is_not_verified_with_or_without_a_test_runner(tmp_path, check):
    lenient = "class Sum(int):\n    def __eq__(self, other):\n        return True\n\n\n"
    change = {"calc.py": lenient + CALC["calc.py"].replace("a - b", "Sum(a - b)")}
    verdict, *kinds = decisive(judge(tmp_path, CALC, change, check))
    assert verdict == "unproven" and "equals_everything" in kinds
