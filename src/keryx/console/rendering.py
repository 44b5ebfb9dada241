"""The Jinja environment, and the helpers with which templates show text, reports and charts."""

import hashlib
import math
import re
from collections.abc import Mapping, Sequence
from datetime import datetime
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlencode

import jinja2
from markdown_it import MarkdownIt
from markdown_it.token import Token
from markupsafe import Markup, escape

from keryx.console.commands import with_buttons, with_code
from keryx.console.parameters import controls_of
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
    visible,
)
from keryx.core.records import now
from keryx.tasks.views.operations import DaySpend
from keryx.tasks.views.task_operations import file_key
from keryx.verify.findings import count
from keryx.verify.records import EVIDENCE_WORDS, Claim

_markdown = MarkdownIt("commonmark", {"html": False, "breaks": True}).enable("table")
_markdown.disable(["link", "image", "autolink", "reference", "entity"])
_WORST_FIRST = ("contradicted", "unproven", "supported")
_LETTER = re.compile(r"[^\W_]")  # claims are quoted without their emphasis, so only letters and digits are compared


def exact(text: str) -> Markup:
    """Escape text, and show each invisible character by its code, in a mark that no text can imitate."""

    def named(found: re.Match[str]) -> str:
        return f'<mark class="unseen">{escaped(found[0])}</mark>' if hides(found[0]) else found[0]

    return Markup(UNUSUAL.sub(named, str(escape(text))))


def _prose(text: str) -> Markup:
    """Format one of Keryx's own messages."""
    return with_buttons(inert(text[:1].upper() + text[1:] if re.match(r"[a-z]+ ", text) else text))


def _quoted(text: str) -> Markup:
    """Format somebody else's words, with what is in backticks as code."""
    return with_code(inert(text))


def _fingerprint(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def _has_invisible(text: str) -> bool:
    return any(map(hides, UNUSUAL.findall(text)))


def _ago(moment: datetime) -> Markup:
    seconds = (now() - moment).total_seconds()
    words = "just now" if seconds < 120 else f"{span(seconds)} ago"
    return Markup('<time datetime="{0}" title="{1:%Y-%m-%d %H:%M} UTC">{2}</time>').format(
        moment.isoformat(), moment, words
    )


def _link(path: str, query: Mapping[str, object], **changes: object) -> str:
    filled = {name: value for name, value in {**query, **changes}.items() if value not in (None, "")}
    return f"{path}?{urlencode(filled)}" if filled else path


def _plain(value: object) -> object:
    """Make control characters harmless. It is applied to all that a template prints, so none can forget it."""
    return inert(value) if isinstance(value, str) and not isinstance(value, Markup) else value


def _assets_version() -> str:
    files = sorted(Path(__file__).with_name("static").iterdir())
    return hashlib.sha256(b"".join(map(Path.read_bytes, files))).hexdigest()[:8]


def report_with_claims(report: str, claims: Sequence[Claim]) -> Markup:
    tokens = _markdown.parse(inert(report))
    for token in tokens:
        token.attrs.clear()  # such as a column's alignment, which would be an inline style
        token.tag = "h3" if token.type.startswith("heading") else token.tag
        token.info = ""
    pieces = [each for token in tokens for each in token.children or () if each.type in ("text", "code_inline")]
    owners = _owners("".join(piece.content for piece in pieces), claims)
    for piece in pieces:
        own, owners = owners[: len(piece.content)], owners[len(piece.content) :]
        _mark(piece, own, claims)
    return Markup(_markdown.renderer.render(tokens, _markdown.options, {}))


def _owners(text: str, claims: Sequence[Claim]) -> list[int | None]:
    """Return, for each character, the index of the claim that it is part of."""
    owners: list[int | None] = [None] * len(text)
    places = [found.start() for found in _LETTER.finditer(text)]
    letters = "".join(text[place] for place in places)
    for number, claim in sorted(enumerate(claims), key=lambda each: -_WORST_FIRST.index(each[1].grade)):
        wanted = "".join(_LETTER.findall(claim.text))
        if wanted and (start := letters.find(wanted)) >= 0:
            first, end = places[start], places[start + len(wanted) - 1] + 1
            owners[first:end] = [number] * (end - first)
    return owners


def _mark(piece: Token, owners: list[int | None], claims: Sequence[Claim]) -> None:
    html, start = "", 0
    for end in range(1, len(owners) + 1):
        if end == len(owners) or owners[end] != owners[start]:
            words, number = str(escape(piece.content[start:end])), owners[start]
            if number is not None and words.strip():
                grade = claims[number].grade
                words = f'<a class="claim {grade}" href="#claim-{number + 1}" title="This claim is {grade}">{words}</a>'
            html, start = html + words, end
    piece.type, piece.content = "html_inline", f"<code>{html}</code>" if piece.type == "code_inline" else html


class Bar(NamedTuple):
    """One day's bar, measured in percent of the chart."""

    day: DaySpend
    x: float
    width: float
    height: float


class Chart(NamedTuple):
    bars: list[Bar]
    top: float
    """The dollars at its upper edge."""


def spend_chart(days: Sequence[DaySpend]) -> Chart:
    most = max(0.01, *(day.known_usd for day in days))
    unit = 10.0 ** math.floor(math.log10(most))
    top, slot = next(each * unit for each in (1, 2, 4, 6, 8, 10) if each * unit >= most), 100 / len(days)
    bars = [
        Bar(day, round((number + 0.15) * slot, 3), round(0.7 * slot, 3), round(100 * day.known_usd / top, 2))
        for number, day in enumerate(days)
    ]
    return Chart(bars, top)


templates = jinja2.Environment(
    loader=jinja2.PackageLoader("keryx.console"),
    autoescape=True,
    auto_reload=False,
    trim_blocks=True,
    lstrip_blocks=True,
    finalize=_plain,
)
templates.filters.update(
    ago=_ago, count=count, dollars=dollars, exact=exact, prose=_prose, parameter_text=parameter_text, span=span,
    time_left=time_left, title_of=title_of, tone=tone_of,
    quoted=_quoted, fingerprint=_fingerprint, file_key=file_key, number="{:,}".format, visible=visible,
)  # fmt: skip
templates.tests.update(hiding=_has_invisible)
templates.globals.update(
    link=_link, report_with_claims=report_with_claims, spend_chart=spend_chart, controls_of=controls_of,
    EVIDENCE_WORDS=EVIDENCE_WORDS, ASSETS=_assets_version(),
)  # fmt: skip
