"""Telling a transcript's format from its content."""

from pathlib import Path

from keryx.model.errors import InvalidInput
from keryx.model.transcript import Transcript
from keryx.transcripts import _atif, _claude, _codex, _hermes, _opencode
from keryx.transcripts._file import Records, read_records

_SQLITE_MAGIC = b"SQLite format 3\0"
_ONE_SESSION_FORMATS = (
    (_atif.recognises, _atif.read),
    (_claude.recognises, _claude.read),
    (_codex.recognises, _codex.read),
    (_opencode.recognises, _opencode.read),
)


def read_transcript(path: Path, session: str | None = None) -> Transcript:
    """Read an agent's log. Of several Hermes sessions, `session` picks one; the default is the newest."""
    try:
        if _is_database(path):
            return _hermes.read_database(path, session)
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
    if any(map(_hermes.recognises, records.objects)):
        return _hermes.read_export(records.objects, session)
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
