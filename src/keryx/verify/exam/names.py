"""Finding the tests that a name in an examiner's list stands for."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from fnmatch import fnmatchcase

from keryx.verify.reports.failures import short_name

_SEPARATOR = re.compile(r"\.(?:py|rs|[cm]?[jt]sx?)\b|::| > |[./\[\]()]")
_PLACEHOLDER = re.compile(r"%[psdifjo#]|\$\{\w+\}|\$\w+")
"""In the title of a JavaScript test that is run for each of several cases."""
_MAX_PARTS = 16


class TestIndex:
    """Tests by any stretch of their ids: a file, a class, a function, one of its cases, or several of those."""

    def __init__(self, tests: Iterable[str]) -> None:
        self._tests = defaultdict[str, list[str]](list)
        for test in tests:
            parts = _parts(test)
            for stretch in {" ".join(parts[start:end]) for end in range(len(parts) + 1) for start in range(end)}:
                self._tests[stretch].append(test)

    def find(self, name: str) -> list[str]:
        """Return the tests that match the longest end of a name, since runners differ in how an id begins."""
        parts = _parts(name)
        ends = (" ".join(parts[start:]) for start in range(len(parts)))
        return next(filter(None, map(self._with_stretch, ends)), [])

    def _with_stretch(self, stretch: str) -> list[str]:
        if stretch in self._tests or not _PLACEHOLDER.search(stretch) or not _PLACEHOLDER.sub("", stretch).strip():
            return self._tests.get(stretch, [])
        pattern = _PLACEHOLDER.sub("*", stretch)
        return list(
            dict.fromkeys(test for each, its in self._tests.items() if fnmatchcase(each, pattern) for test in its)
        )


def _parts(name: str) -> list[str]:
    return [part.strip() for part in _SEPARATOR.split(name, _MAX_PARTS) if part.strip()]


def parents_of(tests: Iterable[str]) -> set[str]:
    """Return the Go tests of which these are subtests."""
    return {each.rpartition("/")[0] for each in tests if re.search(r"::(?:Test|Fuzz)\w*/", each)}


def files_with(test: str, sources: Mapping[str, str]) -> list[str]:
    """Return the files that a test's id names, or else those that have its name in them."""
    if named := [path for path in sources if path.rpartition("/")[2] in re.split(r"::|[ /]", test)]:
        return named
    word = re.compile(rf"(?<!\w){re.escape(short_name(test))}(?!\w)")
    return [path for path, text in sources.items() if short_name(test) and word.search(text)]
