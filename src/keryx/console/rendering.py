"""The templates, and the filters with which they show text, figures and diffs."""

import hashlib
import re
from collections.abc import Callable, Mapping
from datetime import datetime
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlencode

import jinja2
from markupsafe import Markup, escape

from keryx.console.drawings import graph_of, spend_chart
from keryx.console.task import report_with_claims
from keryx.core.display import (
    UNUSUAL,
    dollars,
    escaped,
    hides,
    inert,
    parameter_text,
    span,
    time_left,
    title_of,
    tone_of,
)
from keryx.core.records import now
from keryx.verify.records import EVIDENCE_WORDS

_HUNK = re.compile(r"@@ -(\d+)\S* \+(\d+)")


def exact(text: str) -> Markup:
    """Each character that would not show as itself is named in a mark, which no text can imitate."""

    def named(found: re.Match[str]) -> str:
        return f'<mark class="unseen">{escaped(found[0])}</mark>' if hides(found[0]) else found[0]

    return Markup(UNUSUAL.sub(named, str(escape(text))))


def _prose(text: str) -> Markup:
    """One of Keryx's own messages, in which backticks stand round a name or a command."""
    shown = str(escape(inert(text[:1].upper() + text[1:] if re.match(r"[a-z]+ ", text) else text)))
    return Markup(re.sub(r"`([^`\n]+)`", r"<code>\1</code>", shown))


def has_unseen(text: str) -> bool:
    return any(map(hides, UNUSUAL.findall(text)))


def _ago(moment: datetime) -> Markup:
    seconds = (now() - moment).total_seconds()
    words = "just now" if seconds < 120 else f"{span(seconds)} ago"
    return Markup('<time datetime="{0}" title="{1:%Y-%m-%d %H:%M} UTC">{2}</time>').format(
        moment.isoformat(), moment, words
    )


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def _link(path: str, query: Mapping[str, object], **changes: object) -> str:
    filled = {name: value for name, value in {**query, **changes}.items() if value not in (None, "")}
    return f"{path}?{urlencode(filled)}" if filled else path


def _plain(value: object) -> object:
    """Applied to all that a template prints, so that none can forget it."""
    return inert(value) if isinstance(value, str) and not isinstance(value, Markup) else value


def _assets_version() -> str:
    files = sorted(Path(__file__).with_name("static").iterdir())
    return hashlib.sha256(b"".join(map(Path.read_bytes, files))).hexdigest()[:8]


templates = jinja2.Environment(
    loader=jinja2.PackageLoader("keryx.console"),
    autoescape=True,
    auto_reload=False,
    trim_blocks=True,
    lstrip_blocks=True,
    finalize=_plain,
)


class Diff(NamedTuple):
    html: Markup
    added: int
    removed: int


def diff_of(patch: str, as_html: Callable[[str], Markup]) -> Diff:
    rows, old, new, added, removed = [], 0, 0, 0, 0
    for line in str(as_html(patch.replace("\r\n", "\n").removesuffix("\n"))).split("\n"):
        kind, number = "hunk", ""
        if hunk := _HUNK.match(line):
            old, new = int(hunk[1]), int(hunk[2])
        elif line.startswith("+"):
            kind, number, new, added = "added", str(new), new + 1, added + 1
        elif line.startswith("-"):
            kind, number, old, removed = "removed", str(old), old + 1, removed + 1
        elif line.startswith(" "):
            kind, number, old, new = "same", str(new), old + 1, new + 1
        rows.append(f'<span class="{kind}" data-line="{number}">{line}</span>')
    return Diff(Markup("".join(rows)), added, removed)


templates.filters.update(
    ago=_ago, count=_count, dollars=dollars, exact=exact, prose=_prose, parameter_text=parameter_text, span=span,
    time_left=time_left, title_of=title_of, tone=tone_of,
    diff=lambda patch: diff_of(patch, exact), number="{:,}".format,
)  # fmt: skip


templates.tests.update(hiding=has_unseen)


templates.globals.update(
    link=_link, report_with_claims=report_with_claims, graph_of=graph_of, spend_chart=spend_chart,
    EVIDENCE_WORDS=EVIDENCE_WORDS, ASSETS=_assets_version(),
)  # fmt: skip
