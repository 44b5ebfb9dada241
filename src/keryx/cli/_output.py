"""Writing to a terminal or a pipe, and exit statuses."""

import json
import re
import sys
from typing import Annotated

from cyclopts import Parameter

from keryx.model.record import Record, printable
from keryx.model.verdict import Verdict

EXIT_OF_VERDICT: dict[Verdict, int] = {"verified": 0, "refuted": 1, "unproven": 3}
EXIT_USAGE, EXIT_FAILED, EXIT_STILL_GOING = 2, 4, 5
AsJson = Annotated[bool, Parameter(name="--json", help="Print JSON, and nothing else, on standard output.")]
_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_COLOURS = re.compile(r"\x1b\[[0-9;]{0,30}m")


def inert(text: str) -> str:
    """`text` with nothing that a terminal would obey: such characters are shown as escapes."""
    plain = _COLOURS.sub("", printable(text)).replace("\r\n", "\n")
    return _CONTROLS.sub(lambda found: found[0].encode("unicode_escape").decode(), plain)


def print_json(value: object) -> None:
    print(json.dumps(value.model_dump(mode="json") if isinstance(value, Record) else value, indent=2))


def print_text(text: str) -> None:
    """Exact for a pipe or a file, so that a diff still applies."""
    sys.stdout.write(inert(text) if sys.stdout.isatty() else text)


def note(text: str) -> None:
    print(inert(text), file=sys.stderr)


def fail(code: str, message: str, status: int, as_json: bool) -> int:
    note(f"keryx: {' '.join(message.splitlines())}")
    if as_json:
        print_json({"error": {"code": code, "message": printable(message)}})
    return status
