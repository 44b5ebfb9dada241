"""The command that grades an agent's report against its transcript. It needs no hub."""

import json
from collections.abc import Callable
from pathlib import Path

from keryx.cli.output import AsJson, print_json
from keryx.core.display import inert
from keryx.core.errors import InvalidInput
from keryx.core.records import first_line
from keryx.core.redaction import Redactor
from keryx.verify.findings import count
from keryx.verify.records import Audit

_EXIT_OF_ASSESSMENT = {"supported": 0, "no_claim": 0, "contradicted": 1, "unproven": 3}
_UNCHECKED_SHOWN = 8


def audit(
    transcript: Path | None = None,
    /,
    *,
    session: str | None = None,
    atif: Path | None = None,
    reviewer: str | None = None,
    as_json: AsJson = False,
) -> int:
    """Grade the claims of an agent's report against its own transcript.

    Args:
        transcript: From Hermes, Claude Code, Codex, Gemini CLI or OpenCode, or ATIF. The default is the latest
            session in this folder.
        session: Which session, of several in the file or the folder. The default is the newest.
        atif: Also write the transcript here, as ATIF.
        reviewer: A model under `[reviewers]` in config.toml, which is sent the report and the last calls to read.
    """
    from keryx.transcripts.atif import to_atif
    from keryx.transcripts.read import read_transcript
    from keryx.transcripts.saved import latest_session
    from keryx.verify.claims.audit import audit

    path, log = (
        (transcript, read_transcript(transcript, session)) if transcript else latest_session(Path.cwd(), session)
    )
    graded = Audit.model_validate(
        Redactor().json(audit(log, None, _consult(reviewer) if reviewer else None).model_dump(mode="json"))
    )
    if atif:
        atif.write_text(json.dumps(to_atif(log), indent=2))
    if as_json:
        print_json(graded)
    else:
        _show(graded, None if transcript else path)
    return _EXIT_OF_ASSESSMENT[graded.assessment]


def _consult(name: str) -> Callable[[str], str]:
    from keryx.app.config import read_config
    from keryx.core.home import Home
    from keryx.runners.reviewers import ask_model

    model = read_config(Home.from_environment()).reviewers.get(name)
    if model is None:
        raise InvalidInput(f"config.toml has no `[reviewers.{name}]`")
    return lambda prompt: ask_model(model, lambda cost: None, Redactor().text(prompt))


def _show(audit: Audit, found: Path | None) -> None:
    from rich.text import Text

    from keryx.cli.render import Row, show_heading, show_rows, word

    counts = f"{count(len(audit.claims), 'claim')} graded, {count(len(audit.unchecked), 'sentence')} not checked"
    show_heading(audit.assessment, counts if audit.main else f"no main assertion that can be checked; {counts}")
    notes = {"session": found, "cut off": audit.truncated, "reviewer": audit.reviewer_error}
    rows: list[Row] = [(label, str(note)) for label, note in notes.items() if note]
    for claim in audit.claims:
        rows.append((word(claim.grade), claim.text))
        if claim.grade != "supported" or claim.text == audit.main:
            rows.append(("", Text(inert(f"{claim.reason}\n{claim.evidence}".strip()), "dim")))
    unchecked = [first_line(each, 110) for each in audit.unchecked[:_UNCHECKED_SHOWN]]
    if rest := len(audit.unchecked) - len(unchecked):
        unchecked.append(f"and {rest:,} more, which --json lists")
    show_rows(rows + [("not checked", Text(inert("\n".join(unchecked)), "dim"))] * bool(unchecked))
