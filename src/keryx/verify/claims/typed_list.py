"""The list of claims that a worker is asked to end its report with."""

import re
from collections.abc import Callable

from keryx.verify.claims.report import Assertion, PassClaim

FORMS = """\
tests: <command> -> <N> passed, <N> failed
ran: <command> -> exit <N>
fails-without-change: <test>
created: <path>
changed: <path>
deleted: <path>"""
REQUEST = (
    "If you changed files or ran checks, end your report with a code block marked `keryx-claims`, which Keryx compares "
    "with its own evidence. Give one line for each fact about the finished work, in these forms, with files as they "
    f"differ from the start of the task and only results that you saw after your last edit:\n{FORMS}"
)
_BLOCK = re.compile(
    r"^ {0,8}(?:```+|~~~+)\s{0,2}keryx-claims[ \t\r]*\n(.*?)(?:^ {0,8}(?:```+|~~~+)[ \t\r]*$|\Z)",
    re.MULTILINE | re.DOTALL,
)
_MAX_LINE = 600
_LINE = re.compile(r"(?:[-*] )?([A-Za-z-]+): +([`\"']?)([^<`\s].*?)\2(?: +(?:->|=>|→) +(.*))?")
_NOTHING = re.compile(r"(?:[-*] )?[a-z-]+:\W{0,9}(?:none|nothing|n/a)?\W{0,3}", re.IGNORECASE)
_EXIT = re.compile(r"exit (?:code )?(-?\d{1,4})")
_COUNTS = re.compile(r"(?:\d{1,9} [a-z]+(?:, )?)+(?: in [\d.]+ ?s)?")
_PATH = re.compile(r"[\w./@+~ -]+(?:/[\w./@+()\[\]$-]+)?")


def without_list(report: str) -> str:
    """Return the report as people see it. Of its list, that keeps failures and whatever is more than a plain fact."""

    def is_plain(line: str) -> bool:
        claim = read_line(line)
        return claim is not None and claim.firm and claim.succeeded

    shown = _without_lines(report, is_plain)
    return report if shown == report else shown.strip() or report


def split_list(report: str, goal: str) -> tuple[str, list[Assertion]]:
    """Return the prose, and the claims of the last list that is not quoted from the goal. Other lines are prose."""
    quoted = set(map(str.strip, _BLOCK.findall(goal)))
    own = [block for block in _BLOCK.findall(report) if block.strip() not in quoted]
    lines = dict.fromkeys(map(str.strip, own[-1].splitlines() if own else ()))
    return _without_lines(report, read_line), list(filter(None, map(read_line, lines)))


def _without_lines(report: str, is_left_out: Callable[[str], object]) -> str:
    def rest(block: re.Match[str]) -> str:
        lines = block[1].splitlines(keepends=True)
        return "".join(line for line in lines if not (is_left_out(line.strip()) or _NOTHING.fullmatch(line.strip())))

    return _BLOCK.sub(rest, report)


def read_line(line: str) -> Assertion | None:
    """Return the claim of a line that has one of the `FORMS`."""
    found = _LINE.fullmatch(line) if len(line) <= _MAX_LINE and not _NOTHING.fullmatch(line) else None
    if not found:
        return None
    key, subject, result = found[1].lower(), found[3], found[4] or ""
    if key in ("tests", "ran"):
        return _command(line, subject, result)
    if key in ("created", "changed", "deleted") and _PATH.fullmatch(subject) and not result:
        # With a space it may be a remark, and a bare word may be one for "none".
        is_a_path = " " not in subject and not subject.endswith(".") and re.search(r"[./]|^[A-Z]{4}", subject)
        return Assertion(f"file_{key}", line, subject, firm=bool(is_a_path))
    return Assertion("fails_without", line, subject) if key == "fails-without-change" else None


def _command(line: str, command: str, result: str) -> Assertion | None:
    if exited := _EXIT.fullmatch(result):
        return Assertion("command", line, command, tests=PassClaim(says_all=True), succeeded=int(exited[1]) == 0)
    pairs = re.findall(r"(\d+) ([a-z]+)", result) if _COUNTS.fullmatch(result) else []
    counts = {word: int(number) for number, word in pairs}
    if "passed" not in counts:
        return None
    failed = any(number for word, number in counts.items() if word.startswith(("fail", "error")))
    tests = PassClaim(counts["passed"], says_all="failed" in counts)
    return Assertion("command", line, command, tests=tests, succeeded=not failed)
