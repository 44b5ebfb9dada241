"""Finds the sessions that agents saved of their work in a folder."""

import hashlib
import json
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from keryx.core.errors import InvalidInput, NotFound
from keryx.core.home import path_in
from keryx.transcripts.hermes import sessions_in
from keryx.transcripts.parsing import Object, as_object, as_text
from keryx.transcripts.read import read_transcript
from keryx.transcripts.records import Transcript

_FIRST_LINES, _LINE_BYTES = 50, 2**20


class _Saved(NamedTuple):
    time: float
    path: Path
    session: str | None = None


def latest_session(folder: Path, session: str | None = None) -> tuple[Path, Transcript]:
    """Read the newest session in `folder`, or else in the nearest folder above it in the same repository."""
    folders = [folder, *folder.parents]
    root = next((position for position, each in enumerate(folders) if (each / ".git").exists()), 0)
    for each in folders[: root + 1]:
        found = [*_claude(each), *_codex(each), *_gemini(each), *_hermes(each)]
        for saved in sorted(found, key=lambda saved: saved.time, reverse=True):
            if session and session[:8] not in (saved.session or saved.path.name):
                continue
            transcript = read_transcript(saved.path, saved.session)
            if (transcript.calls or transcript.report) and session in (None, transcript.session_id):
                return saved.path, transcript
    raise NotFound(
        f"Claude Code, Codex, Gemini CLI and Hermes have saved no session {f'{session!r} ' if session else ''}"
        f"in {folder}; run this where the agent ran, or name a transcript"
    )


def _first_records(path: Path) -> Iterator[Object]:
    with suppress(OSError), path.open("rb") as file:
        for line in islice(iter(lambda: file.readline(_LINE_BYTES), b""), _FIRST_LINES):
            with suppress(ValueError, RecursionError):
                yield as_object(json.loads(line))


def _claude(folder: Path) -> Iterator[_Saved]:
    name = re.sub(r"[^A-Za-z0-9]", "-", str(folder))
    # A long name is cut and given a hash, and two folders can share a name.
    pattern = f"{name[:200]}*" if len(name) > 200 else name
    for path in path_in("CLAUDE_CONFIG_DIR", "~/.claude").glob(f"projects/{pattern}/*.jsonl"):
        first = next((record for record in _first_records(path) if "cwd" in record), {})
        if first.get("cwd") == str(folder) and not first.get("isSidechain"):
            yield _Saved(path.stat().st_mtime, path)


def _codex(folder: Path) -> Iterator[_Saved]:
    for path in path_in("CODEX_HOME", "~/.codex").glob("sessions/*/*/*/rollout-*.jsonl"):
        meta = as_object(next(_first_records(path), {}).get("payload"))
        if as_text(meta.get("cwd")) == str(folder) and "subagent" not in as_object(meta.get("source")):
            yield _Saved(path.stat().st_mtime, path)


def _gemini(folder: Path) -> Iterator[_Saved]:
    older_name = hashlib.sha256(os.fsencode(folder)).hexdigest()
    for project in path_in("GEMINI_CLI_HOME", "~").glob(".gemini/tmp/*"):
        owner = project / ".project_root"
        if project.name == older_name or (owner.is_file() and owner.read_bytes().strip() == os.fsencode(folder)):
            yield from (_Saved(path.stat().st_mtime, path) for path in project.glob("chats/session-*.json*"))


def _hermes(folder: Path) -> Iterator[_Saved]:
    home = path_in("HERMES_HOME", "~/.hermes")
    for path in (*home.glob("state.db"), *home.glob("profiles/*/state.db")):
        try:
            yield from (_Saved(time, path, session) for session, time in sessions_in(path, folder))
        except InvalidInput as error:
            raise InvalidInput(f"cannot read {path}: {error}") from error
