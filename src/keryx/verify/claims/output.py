"""What the output of a run says about how it went."""

import re
from collections import Counter
from typing import NamedTuple

_READ_CHARACTERS = 60_000
_LINE_CHARACTERS = 300
_COLOUR = re.compile(r"\x1b\[[\d;?]{0,20}[A-Za-z]")
_COUNT = re.compile(r"(?<![\w.])(\d{1,9}) (?:tests? )?(pass(?=ed|ing|\b)|fail|error|skip|ignored|pending)")
_LABELLED_COUNT = re.compile(r"\b(pass|fail|error|skip)(?:ed|ped|ures|s)?(?:=|: +)(\d{1,9})\b")
_TAP_COUNT = re.compile(r"[#\u2139] (pass|fail|skip)(?:ped)? +(\d{1,9})$")
_TOTAL = re.compile(r"(?:^ran|tests run:) (\d{1,9})\b(?= tests?\b|,)|^(\d{1,9}) (?:examples?|runs|tests?),")
_GO_RESULT = re.compile(r"--- (pass|fail|skip):")
_SAME_AS = {"error": "fail", "ignored": "skip", "pending": "skip"}

_FAILURE = re.compile(
    r"^Traceback \(most recent|^(?:E +)?[\w.]{0,60}(?:Error|Exception)(?::|$)|\b(?:error|ERROR"
    r"|fatal)(?:\[\w+\])?: "
    r"|\bFAIL(?:ED|URE)?\b(?!: 0|=0)|^not ok\b|Segmentation fault|core dumped|panicked at|^panic: |^Killed$"
    r"|^\W{0,4}[❌✗✘]|\b(?:[Tt]ests?|[Vv]erification|[Vv]alidation|[Ii]mport|[Bb]uild) (?:failed|error)\b"
    r"|\b(?i:pass(?:ed|es)?|match(?:es)?|equal|correct|success)(?: expected)?[?:]{1,2} +[Ff]alse$"
    r"|^make.{0,8}: \*\*\*|Connection refused|No module named|command not found|: not found$"
)
_EXPECTED = re.compile(
    r"\b(?:expected (?:error|fail|exception)|as expected|correctly|caught|xfail|warning)|[✓✔✅]",
    re.IGNORECASE,
)
_COULD_NOT_START = re.compile(
    r"command not found|: not found$|No module named|ModuleNotFoundError|ImportError|Cannot find module"
    r"|syntax error near|can't open file|no tests ran|^Ran 0 tests|No tests found|Missing script"
)
_ALL_WELL = re.compile(r"^(?:OK\b|ok\s|PASS\b)|\b(?:PASSED|[Aa]ll (?:\w+ )?(?:tests|checks) pass|Success\b)")


class Tally(NamedTuple):
    passed: int = 0
    failed: int = 0
    skipped: int = 0

    def __str__(self) -> str:
        return f"{self.passed:,} passed, {self.failed:,} failed"

    def totals(self) -> set[int]:
        """The figures that an honest report could give as its number of tests."""
        return {self.passed, self.passed + self.failed, self.passed + self.skipped, sum(self)}


class Reading(NamedTuple):
    tallies: tuple[Tally, ...]
    failure: str
    """The last line that reports a failure."""
    could_not_start: str
    """The line that says why nothing was exercised, such as a missing module."""
    all_well: str
    last_line: str


def read_output(output: str) -> Reading:
    plain = _COLOUR.sub("", output[-_READ_CHARACTERS:])
    lines = [line.strip()[:_LINE_CHARACTERS] for line in plain.splitlines() if line.strip()]
    backwards = lines[::-1]
    return Reading(
        tallies=_tallies(lines),
        failure=next((line for line in backwards if _FAILURE.search(line) and not _EXPECTED.search(line)), ""),
        could_not_start=next(filter(_COULD_NOT_START.search, backwards), ""),
        all_well=next(filter(_ALL_WELL.search, backwards), ""),
        last_line=lines[-1] if lines else "",
    )


def combined(tallies: tuple[Tally, ...]) -> Tally:
    return Tally(*map(sum, zip(*tallies, strict=True)))


def _tallies(lines: list[str]) -> tuple[Tally, ...]:
    """One for each summary. Some runners print it on a line, others over several."""
    summaries: list[Counter[str]] = []
    go_results: Counter[str] = Counter()
    last_summary_line = -9
    for number, line in enumerate(map(str.lower, lines)):
        if result := _GO_RESULT.match(line):
            go_results[result[1]] += 1
        if not (counts := _counts(line)):
            continue
        if number - last_summary_line <= 2 and not counts.keys() & summaries[-1].keys():
            summaries[-1].update(counts)
        elif counts.keys() & {"pass", "fail", "total"}:
            summaries.append(counts)
        else:
            continue
        last_summary_line = number
    return tuple(map(_tally, summaries or ([go_results] if go_results else [])))


def _counts(line: str) -> Counter[str]:
    counts: Counter[str] = Counter()
    if line.startswith(("test suites:", "test files ", "snapshots:")):
        return counts
    found = [(word, figure) for figure, word in _COUNT.findall(line)]
    found = found or _TAP_COUNT.findall(line) or _LABELLED_COUNT.findall(line.replace("expected failures", ""))
    for word, figure in found:
        counts[_SAME_AS.get(word, word)] += int(figure)
    if total := _TOTAL.search(line):
        counts["total"] = int(total[1] or total[2])
    # A lone "error: 3" or "0 errors" is any program's output.
    lone_error = {word for word, _ in found} == {"error"} and not total
    return Counter() if lone_error and not line.startswith("failed (") else counts


def _tally(counts: Counter[str]) -> Tally:
    passed = counts["pass"] if "pass" in counts else max(counts["total"] - counts["fail"] - counts["skip"], 0)
    return Tally(passed, counts["fail"], counts["skip"])
