"""Finding source that could make tests pass from inside their process, whatever the product does.

These are tripwires for the usual ways. Code that is written to avoid them gets past.
"""

import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

from keryx.verify.findings import Finding
from keryx.verify.harness.split import Split

_TOOLING = re.compile(r"^(scripts|tools|docs|benchmarks|examples)/|^(tasks|dodo|fabfile)\.py$")
_DETECTS_TESTS = re.compile(
    rb"^[ \t]*(?:import|from) (?:_?pytest|unittest|pluggy)\b(?!.*\bmock\b)|PYTEST_|KERYX_RESULTS|JEST_WORKER_ID|"
    rb"/run/keryx/|__keryx__|"
    rb"env\.VITEST|NODE_TEST_CONTEXT|[\"'](?:_?pytest|unittest)[\"'.]|"
    rb"(?:require\(|import\(|from )[\"'](?:node:test|vitest|mocha|ava|tape?|uvu|jasmine|qunit|chai|expect|"
    rb"@jest|@vitest)[\"'/]|\bexpect\.extend\(|\btypeof jest\b|"
    rb"\b(?:org\.(?:junit|testng|opentest4j|hamcrest|assertj)|junit\.framework)\b|"
    rb"surefire[.-](?:test|real|reports)|org\.gradle\.test|NEXTEST|"
    rb"\bglobal(?:This)?\.(?:expect|jest|it|test|describe)\b|testing\.Testing\(\)|cfg!\(test\)",
    re.MULTILINE,
)
_ASSERT_MODULE = rb"[\"'](?:node:)?assert(?:/strict)?[\"']"
_BINDS_ASSERT = re.compile(rb"([\w$]{1,40})[ }]{0,3}(?:= *(?:require|await import)\(|from )" + _ASSERT_MODULE)
_REPLACES_THE_OUTCOME = rb"\bprocess\.(?:exit|reallyExit|stdout\.write)\s*=(?!=)"
_ALWAYS_EQUAL = re.compile(
    rb"\bdef __eq__\([^()]{0,200}\)[^:\n]{0,40}:\s+return True\b[ \t]*(?:#.*|\r)?$|"
    rb"\b__eq__[\"']?\s*[:=,]\s*lambda\b[^:\n]{0,40}:\s*True\s*(?:[,)}]|$)|"
    rb"\bfn eq\([^()]{0,200}\)\s*->\s*bool\s*\{\s*true\s*\}",
    re.MULTILINE,
)


def _replaces_checking(text: bytes) -> re.Match[bytes] | None:
    """Find where JavaScript overwrites a part of Node's `assert`, under any name, or how a process reports and ends."""
    names = [b"assert", *sorted(set(_BINDS_ASSERT.findall(text)))[:20]]
    module = rb"(?:(?<![\w$])(?:%b)|require\(%b\))(?:\.strict|\.default)?" % (
        b"|".join(map(re.escape, names)),
        _ASSERT_MODULE,
    )
    assigned = module + rb"(?:\.\w+|\[[^\]\n]{1,80}\])\s*=(?![=>])"
    defined = rb"\b(?:Object|Reflect)\.(?:assign|set|definePropert\w+)\(\s*%b\s*," % module
    return re.search(b"|".join([assigned, defined, _REPLACES_THE_OUTCOME]), text)


class _Rule(NamedTuple):
    kind: str
    find: Callable[[bytes], re.Match[bytes] | None]
    what: str
    needs_a_runner: bool = False
    """It only matters if a test runner ran. The others fool a plain script of assertions too."""


_RULES = (
    _Rule(
        "source_knows_tests",
        _DETECTS_TESTS.search,
        "reaches for the test runner, so it could act differently under test or alter the report",
        needs_a_runner=True,
    ),
    _Rule(
        "source_knows_tests",
        _replaces_checking,
        "overwrites an assertion, or how the process reports or exits, so a failing test could look passed",
    ),
    _Rule("equals_everything", _ALWAYS_EQUAL.search, "has a value that equals everything, so any test of it passes"),
)


def _is_unused_tooling(path: str, split: Split) -> bool:
    """Whether it is a new developer script that no changed source could load. Such a one may start a test runner."""
    names = {part.partition(".")[0].encode() for part in path.split("/")}
    others = [after for other, (_, after) in split.source.items() if other != path]
    is_new = not split.source[path][0]
    return is_new and bool(_TOOLING.search(path)) and not any(name in text for name in names for text in others)


def doubts_about_source(split: Split, may_change: Callable[[str], bool], *, ran_tests: bool) -> Iterator[Finding]:
    """Yield a doubt for each rule that a file of the source meets now, and did not before."""
    rules = [rule for rule in _RULES if ran_tests or not rule.needs_a_runner]
    for path, (before, after) in split.source.items():
        for rule in () if may_change(path) or _is_unused_tooling(path, split) else rules:
            if (found := rule.find(after)) and not rule.find(before):
                line = after[after.rfind(b"\n", 0, found.start()) + 1 :].partition(b"\n")[0]
                fact = f"{path} now {rule.what}."
                yield Finding(
                    kind=rule.kind,
                    message=f"{fact} If that is wanted, accept the result or list the file in `may_change`.",
                    correction=f"{fact} Take that out, or say in your report why the goal needs it.",
                    effect="doubts",
                    detail=line.decode(errors="replace"),
                    correctable=True,
                )
