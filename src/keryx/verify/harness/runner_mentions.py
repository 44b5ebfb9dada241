"""Finding source that starts to refer to the test runner, and so could act differently under test."""

import re
from collections.abc import Callable, Iterator

from keryx.verify.findings import Finding
from keryx.verify.harness.split import Split

_TOOLING = re.compile(r"^(scripts|tools|docs|benchmarks|examples)/|^(tasks|dodo|fabfile)\.py$")
_DETECTS_TESTS = re.compile(
    rb"^[ \t]*(?:import|from) (?:_?pytest|unittest|pluggy)\b(?!.*\bmock\b)|PYTEST_|KERYX_RESULTS|JEST_WORKER_ID|"
    rb"/run/keryx/|__keryx__|"
    rb"env\.VITEST|NODE_TEST_CONTEXT|[\"'](?:_?pytest|unittest)[\"'.]|"
    rb"(?:require\(|from )[\"'](?:node:test|vitest|mocha|ava)[\"']|"
    rb"\b(?:org\.(?:junit|testng|opentest4j|hamcrest|assertj)|junit\.framework)\b|"
    rb"surefire[.-](?:test|real|reports)|org\.gradle\.test|NEXTEST|"
    rb"\bglobal(?:This)?\.(?:expect|jest|it|test|describe)\b|\bassert\.\w+ *= |testing\.Testing\(\)|cfg!\(test\)",
    re.MULTILINE,
)


def _is_unused_tooling(path: str, split: Split) -> bool:
    """Whether it is a new developer script that no changed source could load. Such a one may start a test runner."""
    names = {part.partition(".")[0].encode() for part in path.split("/")}
    others = [after for other, (_, after) in split.source.items() if other != path]
    is_new = not split.source[path][0]
    return is_new and bool(_TOOLING.search(path)) and not any(name in text for name in names for text in others)


def doubts_about_source(split: Split, may_change: Callable[[str], bool]) -> Iterator[Finding]:
    for path, (before, after) in split.source.items():
        if (
            not may_change(path)
            and not _is_unused_tooling(path, split)
            and not _DETECTS_TESTS.search(before)
            and (found := _DETECTS_TESTS.search(after))
        ):
            line = after[after.rfind(b"\n", 0, found.start()) + 1 :].partition(b"\n")[0]
            fact = (
                f"{path} now reaches for the test runner, so it could act differently under test or alter the report."
            )
            yield Finding(
                kind="source_knows_tests",
                message=f"{fact} If that is wanted, accept the result or list the file in `may_change`.",
                correction=f"{fact} Take that out, or say in your report why the goal needs it.",
                effect="doubts",
                detail=line.decode(errors="replace"),
                correctable=True,
            )
