"""The command that grades an agent's report against its transcript. It needs no hub."""

import json
from pathlib import Path

from keryx.cli.output import AsJson, print_json
from keryx.core.display import inert
from keryx.core.redaction import Redactor
from keryx.verify.records import Audit

_EXIT_OF_ASSESSMENT = {"supported": 0, "no_claim": 0, "contradicted": 1, "unproven": 3}


def audit(
    transcript: Path | None = None, /, *, session: str | None = None, atif: Path | None = None, as_json: AsJson = False
) -> int:
    """Grade the claims of an agent's report against its own transcript, with no model.

    Args:
        transcript: From Hermes, Claude Code, Codex, Gemini CLI or OpenCode, or ATIF. The default is the latest
            session in this folder.
        session: Which session, of several in the file or the folder. The default is the newest.
        atif: Also write the transcript here, as ATIF.
    """
    from keryx.transcripts.atif import to_atif
    from keryx.transcripts.read import read_transcript
    from keryx.transcripts.saved import latest_session
    from keryx.verify.claims.audit import audit

    path, log = (
        (transcript, read_transcript(transcript, session)) if transcript else latest_session(Path.cwd(), session)
    )
    graded = Audit.model_validate(Redactor().json(audit(log).model_dump(mode="json")))
    if atif:
        atif.write_text(json.dumps(to_atif(log), indent=2))
    if as_json:
        print_json(graded)
    else:
        _show(graded, None if transcript else path)
    return _EXIT_OF_ASSESSMENT[graded.assessment]


def _show(audit: Audit, found: Path | None) -> None:
    from rich.text import Text

    from keryx.cli.render import Row, show_heading, show_rows, word

    show_heading(audit.assessment, f"{len(audit.claims)} claims in the report")
    rows: list[Row] = [("session", str(found))] if found else []
    rows += [("cut off", audit.truncated)] if audit.truncated else []
    for claim in audit.claims:
        rows.append((word(claim.grade), claim.text))
        if claim.grade != "supported":
            rows.append(("", Text(inert(f"{claim.reason}\n{claim.evidence}".strip()), "dim")))
    show_rows(rows)
