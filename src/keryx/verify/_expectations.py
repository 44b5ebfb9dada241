"""Showing how a change rewrote the old tests that it breaks."""

import difflib
from collections.abc import Collection, Iterator, Mapping

from keryx.verify.syntax import Function, is_test_named, language_of, parse, text_of

_MAX_TESTS = 20


def changed_expectations(broken: Collection[str], files: Mapping[str, tuple[bytes, bytes]]) -> str:
    """The old and new lines of each of these tests. Empty if none of them was rewritten."""
    parts, shown = [], set[str]()
    for path, old, new in _rewritten(files):
        if names := {name for name in broken if is_test_named(name, old)}:
            before, after = (text_of(each.statement).splitlines() if each else [] for each in (old, new))
            lines = list(difflib.unified_diff(before, after, n=0, lineterm=""))[2:]
            changed = [line for line in lines if not line.startswith("@@")]
            parts.append("\n".join([f"{path}:{(new or old).line}: {old.name}", *changed]))
            shown |= names
    rest = [f"... and {len(parts) - _MAX_TESTS} more"] * (len(parts) > _MAX_TESTS)
    if parts and (others := sorted(set(broken) - shown)):
        rest.append(f"Changed through their data or fixtures: {', '.join(others[:_MAX_TESTS])}")
    return "\n\n".join(parts[:_MAX_TESTS] + rest)


def _rewritten(files: Mapping[str, tuple[bytes, bytes]]) -> Iterator[tuple[str, Function, Function | None]]:
    for path, (before, after) in files.items():
        if language_of(path):
            now = parse(path, after).functions
            for old in parse(path, before).functions:
                namesakes = [each for each in now if each.name == old.name]
                if all(each.statement.text != old.statement.text for each in namesakes):
                    yield path, old, next(iter(namesakes), None)
