"""Reading a transcript from a file, whose format is told from its content."""

from pathlib import Path

from keryx.core.errors import InvalidInput
from keryx.transcripts.atif import is_atif, read_atif
from keryx.transcripts.claude import is_claude, read_claude
from keryx.transcripts.codex import is_codex, read_codex
from keryx.transcripts.files import Records, read_records
from keryx.transcripts.hermes import is_hermes, read_database, read_export
from keryx.transcripts.opencode import is_opencode, read_opencode
from keryx.transcripts.records import Transcript

_SQLITE_MAGIC = b"SQLite format 3\0"
_ONE_SESSION_FORMATS = (
    (is_atif, read_atif),
    (is_claude, read_claude),
    (is_codex, read_codex),
    (is_opencode, read_opencode),
)


def read_transcript(path: Path, session: str | None = None) -> Transcript:
    """Read an agent's log. Of several Hermes sessions, `session` picks one; the default is the newest."""
    try:
        if _is_database(path):
            return read_database(path, session)
        records = read_records(path)
        transcript = _from_records(records, session)
    except OSError as error:
        raise InvalidInput(f"cannot read {path}: {error.strerror or error}") from error
    except InvalidInput as error:
        raise InvalidInput(f"cannot read {path}: {error}") from error
    return transcript.changed(truncated=records.damage or transcript.truncated)


def _is_database(path: Path) -> bool:
    if not path.is_file():
        return False  # A pipe can be read only once.
    with path.open("rb") as file:
        return file.read(len(_SQLITE_MAGIC)) == _SQLITE_MAGIC


def _from_records(records: Records, session: str | None) -> Transcript:
    if any(map(is_hermes, records.objects)):
        return read_export(records.objects, session)
    for recognises, read in _ONE_SESSION_FORMATS:
        if any(map(recognises, records.objects)):
            transcript = read(records.objects)
            if session not in (None, transcript.session_id):
                raise InvalidInput(f"it has no session {session!r}")
            return transcript
    raise InvalidInput(
        f"{records.damage or 'unknown format'}; expected a Hermes export or state.db, "
        "or UTF-8 JSON from Claude Code, Codex (exec --json), OpenCode (run --format json) or ATIF"
    )
