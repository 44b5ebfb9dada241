"""Putting other people's text before a person, in a terminal, on a page or in a spreadsheet."""

import csv
import io
import json
import re
import unicodedata
from collections.abc import Iterable, Sequence
from datetime import datetime

from pydantic import JsonValue

from keryx.core.records import now, printable

TITLE_CHARACTERS = 72
UNUSUAL = re.compile(r"[^\n\t -~]")
"""All that `hides` need be asked about."""
_BLANK_LETTERS = "\u034f\u115f\u1160\u17b4\u17b5\u2800\u3164\uffa0"
_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_COLOURS = re.compile(r"\x1b\[[0-9;]{0,30}m")
_FORMULA = re.compile(r"^(?=\s*[=+\-@\uff1d\uff0b\uff0d\uff20]|\t)")
_TONES = {
    "good": "verified passed supported ok succeeded approved released green accepted healthy landed applied met",
    "bad": "refuted failed contradicted refutes problem denied rejected expired red offline resting",
    "doubt": "unproven doubts waiting warning unknown yellow risk failing paused",
    "busy": "queued running verifying",
}
_TONE_OF_WORD = {word: tone for tone, words in _TONES.items() for word in words.split()}


def tone_of(status: str) -> str:
    """Return the colour class of a status word."""
    return _TONE_OF_WORD.get(status, "plain")


def visible(text: str) -> str:
    """Escape the characters that do not show, or that change how others show. Nothing is left out."""
    return UNUSUAL.sub(lambda found: escaped(found[0]) if hides(found[0]) else found[0], text)


def inert(text: str) -> str:
    """Escape only what a terminal would obey, or what reverses text. This is for reading, not for deciding on."""
    plain = _COLOURS.sub("", printable(text)).replace("\r\n", "\n")
    return _CONTROLS.sub(lambda found: escaped(found[0]), plain)


def escaped(character: str) -> str:
    return character.encode("unicode_escape").decode()


def hides(character: str) -> bool:
    is_selector = "VARIATION SELECTOR" in unicodedata.name(character, "")
    return not character.isprintable() or is_selector or character in _BLANK_LETTERS


def parameter_text(value: JsonValue) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def title_of(goal: str) -> str:
    """Return the goal's first line, cut between words."""
    line = " ".join(re.sub(r"^#+ ", "", goal.strip().partition("\n")[0])[: 4 * TITLE_CHARACTERS].split())
    if len(line) <= TITLE_CHARACTERS:
        return line
    words = line[: TITLE_CHARACTERS - 2].rpartition(" ")[0]
    return (words if len(words) > TITLE_CHARACTERS // 2 else line[: TITLE_CHARACTERS - 3]).rstrip(",;:.") + "..."


def time_left(moment: datetime) -> str:
    return span((moment - now()).total_seconds())


def span(seconds: float) -> str:
    for size, unit in ((86_400, "days"), (3_600, "h"), (60, "min")):
        if seconds >= 2 * size:
            return f"{round(int(seconds) / size)} {unit}"
    return f"{max(0, int(seconds))} s"


def dollars(amount: float) -> str:
    return "<$0.001" if 0 < amount < 0.0005 else f"${amount:.3f}" if 0 < amount < 0.1 else f"${amount:,.2f}"


def as_csv(rows: Iterable[Sequence[object]]) -> str:
    """Write rows as CSV. Text that a spreadsheet would take for a formula gets an apostrophe before it."""
    file = io.StringIO()
    for row in rows:
        cells = [_FORMULA.sub("'", inert(cell)) if isinstance(cell, str) else cell for cell in row]
        csv.writer(file, quoting=csv.QUOTE_NONNUMERIC).writerow(cells)
    return file.getvalue()
