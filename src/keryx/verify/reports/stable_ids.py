"""Test ids that change while the test stays the same, since they hold the time, an address or a position."""

import re
import time
from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import replace
from datetime import UTC, datetime

from keryx.verify.reports.results import Namer, TestResults

_DAY = 24 * 60 * 60
_MONTHS = ("Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec")
_CLOCK = r"\d\d?[:_-]?\d\d(?:[:_-]?\d\d(?:[.,]\d+)?)?(?:[ _]?[AP]M)?"
_AFTER_A_DATE = rf"(?:(?:T|,?[ _]){_CLOCK}(?:[^m\]]{{0,20}}m=\+[\d.]+)?|(?:, \d+)+(?=[,)]))?"
_EPOCH = re.compile(r"(?<![\d.])(\d{10})(?:\d{3}){0,3}(?:\.\d+)?(?!\d)")
_ADDRESS = re.compile(r"(?<=[ _]at[ _])0x[0-9a-fA-F]{6,}|\b0xc0[0-9a-f]{8}\b|(?<=[\w;]@)[0-9a-f]{6,8}\b(?![.-]\w)")
_LINE = re.compile(
    r"(\.(?:py|[cm]?[jt]sx?|go|rs|rb|java|kt|md|rst|txt|ya?ml|json|feature)(?::|#L|[:, _-]{1,2}\(?line[ _:]?)"
    r"|\(line )\d+(?:[:-]\d+)?"
)
_INDEX = re.compile(r"(?:(?<=\[)\d{1,6}(?=\] |: )|(?:(?<=#)|(?<=[Cc]ase[ _]))\d{1,6}\b|(?<![^ >:])\d{1,6}(?=[).:] ))")
_PYTEST_INDEX = re.compile(r"(?<=[A-Za-z_])\d{1,6}(?=[-\]])")


def with_stable_ids(results: TestResults, now: float | None = None) -> TestResults:
    """Replace the present time, addresses in memory and line numbers in the ids.

    Any other date or number stays, since it may be all that tells one test from another.
    """
    now = now or time.time()
    today, unique = _dates_around(now), Namer()

    def stable(name: str) -> str:
        name = _EPOCH.sub(lambda found: "<now>" if abs(int(found[1]) - now) < _DAY else found[0], name)
        return _LINE.sub(r"\1<line>", _ADDRESS.sub("<address>", today.sub("<now>", name)))

    return replace(results, outcomes={unique(stable(name)): outcome for name, outcome in results.outcomes.items()})


def _dates_around(now: float) -> re.Pattern[str]:
    """Match the dates that are today in some time zone, as languages print them, with any time of day."""
    forms = []
    for date in (datetime.fromtimestamp(now + days * _DAY, UTC) for days in (-1, 0, 1)):
        year, month, day, name = date.year, f"0?{date.month}", f"0?{date.day}", _MONTHS[date.month - 1]
        forms += [f"{year}(?:[/-]|, ){month}(?:[/-]|, ){day}", f"{date:%Y%m%d}"]
        forms += [f"(?:{month}[/.-]{day}|{day}[/.-]{month})[/.-]{year}"]
        forms += [rf"(?:\w{{3}},? )?(?:{name} +{day}|{day} {name})(?: {_CLOCK}(?: \w{{3,4}})?)? {year}"]
    return re.compile(rf"(?<!\d)(?:\d\d?:\d\d(?::\d\d)?[ _])?(?:{'|'.join(forms)})(?!\d){_AFTER_A_DATE}")


def renumbered(before: TestResults, after: TestResults) -> dict[str, str]:
    """Return the new id of each test whose index shifted, as it does when a case is put in ahead of it.

    The rest of its id must be the same and its own, and the indices of both runs must count up without a gap.
    """
    gone, added = before.outcomes.keys() - after.outcomes.keys(), after.outcomes.keys() - before.outcomes.keys()
    found: dict[str, str] = {}
    for pattern in (_INDEX, _PYTEST_INDEX) if gone and added else ():
        old, new = (dict(_numbered(pattern, each.outcomes)) for each in (before, after))
        for key in old.keys() & new.keys():
            # In pytest's `case0-...` the number could be a value, so a failure is not taken as fixed on its word.
            is_fixed = old[key] in before.outcomes and before.outcomes[old[key]] != after.outcomes[new[key]]
            if old[key] in gone and new[key] in added and not (is_fixed and pattern is _PYTEST_INDEX):
                found[old[key]] = new[key]
    return found


def _numbered(pattern: re.Pattern[str], names: Collection[str]) -> Iterator[tuple[tuple[str, str], str]]:
    """Yield the text before and after the index, with the id, for each test in a numbered list."""
    lists = defaultdict[str, list[tuple[int, str, str]]](list)
    for name in names:
        if index := pattern.search(name):
            lists[name[: index.start()]].append((int(index[0]), name[index.end() :], name))
    for start, cases in lists.items():
        indices = sorted({index for index, _, _ in cases})
        by_rest = defaultdict[str, list[str]](list)
        for _, rest, name in cases:
            by_rest[rest].append(name)
        if indices[0] <= 1 and indices[-1] - indices[0] == len(indices) - 1:
            own = ((rest, each[0]) for rest, each in by_rest.items() if len(each) == 1 and re.search(r"\w", rest))
            yield from (((start, rest), name) for rest, name in own)
