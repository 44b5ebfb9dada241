"""The list of claims that a worker is asked to end its report with."""

import re
from itertools import filterfalse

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
_BLOCK = re.compile(r"^ {0,8}```+ ?keryx-claims[ \t\r]*\n(.*?)(?:^ {0,8}```+[ \t\r]*$|\Z)", re.MULTILINE | re.DOTALL)
_KEY = re.compile(r" *(?:- )?(?:tests|ran|fails-without-change|created|changed|deleted):")
_LINE = re.compile(r"(?:- )?([a-z-]+): +`?([^<`\s].*?)`?(?: +(?:->|→) +(.*))?")
_RESULT = re.compile(r"exit (?:code )?(-?\d{1,4})|(\d{1,9}) passed(?:, (\d{1,9}) failed)?(?:, \d+ skipped)?")


def without_list(report: str) -> str:
    """Return the report as people see it."""
    prose, _ = split_list(report)
    return report if prose == report else prose.strip() or report


def split_list(report: str) -> tuple[str, list[str]]:
    """Return the prose, and the lines of the last list. Whatever else stands in a list is prose, and is not hidden."""
    lines = filter(_KEY.match, map(str.strip, "".join(_BLOCK.findall(report)[-1:]).splitlines()))
    prose = _BLOCK.sub(lambda block: "".join(filterfalse(_KEY.match, block[1].splitlines(keepends=True))), report)
    return prose, list(dict.fromkeys(line[:600] for line in lines))


def read_line(line: str) -> Assertion | None:
    key, subject, result = found.groups() if (found := _LINE.fullmatch(line)) else ("", "", "")
    if subject.lower() in ("none", "n/a", "-"):
        return None
    if key in ("tests", "ran") and (outcome := _RESULT.fullmatch(result or "")):
        tests = PassClaim(int(outcome[2]) if outcome[2] else None, says_all=True)
        return Assertion("command", line, subject, tests=tests, succeeded=int(outcome[1] or outcome[3] or 0) == 0)
    if key in ("created", "changed", "deleted"):  # A space or a wildcard may be a remark or a pattern.
        return Assertion(f"file_{key}", line, subject, firm=not re.search(r"[\s*{,]", subject))
    return Assertion("fails_without", line, subject) if key == "fails-without-change" else None
