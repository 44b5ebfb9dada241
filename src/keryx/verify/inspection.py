"""The checks that need no process: files, paths, artifacts and the tool log."""

import hashlib
import mmap
import posixpath
import shlex
import tempfile
from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase

from keryx.core.files import matcher
from keryx.snapshots.records import Change
from keryx.snapshots.store import SnapshotStore
from keryx.transcripts.records import Transcript
from keryx.verify.checks import ArtifactCheck, FileCheck, ForbiddenCheck, PathsCheck
from keryx.verify.compare import some
from keryx.verify.records import Artifact, Finding
from keryx.verify.request import VerifyRequest
from keryx.verify.suite import MAX_ARTIFACT_BYTES, StoredArtifact


def file_problem(store: SnapshotStore, tree: str, check: FileCheck) -> str | None:
    entry = store.entries(tree).get(check.path)
    if entry is None:
        return "is not in the result (ignored files never are)"
    if entry.is_link:
        return "is a link, not a file"
    with tempfile.TemporaryFile(dir=store.folder) as file:
        store.export(entry.oid, file)
        size = file.seek(0, 2)
        if size < check.min_bytes:
            return f"has {size:,} bytes, and needs at least {check.min_bytes:,}"
        if check.max_bytes is not None and size > check.max_bytes:
            return f"has {size:,} bytes, and may have at most {check.max_bytes:,}"
        content = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) if size else b""
        if check.sha256 and (digest := hashlib.sha256(content).hexdigest()) != check.sha256.lower():
            return f"has SHA-256 {digest}, not {check.sha256}"
        if check.contains and content.find(check.contains.encode()) < 0:
            return f"does not contain {check.contains!r}"
    return None


def judge_file(store: SnapshotStore, request: VerifyRequest, check: FileCheck) -> list[Finding]:
    problem = file_problem(store, request.result, check)
    return [_failed("file_check_failed", f"{check.path} {problem}.")] if problem else []


def judge_paths(changes: Sequence[Change], check: PathsCheck) -> list[Finding]:
    allowed = matcher(check.only)
    outside = [change.path for change in changes if not allowed(change.path)]
    message = f"Changed outside the allowed paths ({', '.join(check.only) or 'none'}): {some(outside, 10)}."
    return [_failed("paths_outside_scope", message)] if outside else []


def judge_artifact(
    store: SnapshotStore, request: VerifyRequest, check: ArtifactCheck, kept: Mapping[str, StoredArtifact]
) -> tuple[list[Finding], Artifact | None]:
    found = kept.get(check.name)
    if found is None or found.size < check.min_bytes:
        message = (
            f"The artifact {check.name} needs a file of {check.min_bytes:,} bytes to {MAX_ARTIFACT_BYTES >> 20} MB at "
            f"{check.path}. If that path is ignored, a check or a setup command must build it."
        )
        return [_failed("artifact_missing", message)], None
    before, after = (store.entries(tree).get(check.path) for tree in (request.base.tree, request.result))
    in_result = after is not None and hashlib.sha256(store.read(after.oid)).hexdigest() == found.sha256
    origin = "checks" if not in_result else "base" if before == after else "agent"
    return [], Artifact(name=check.name, path=check.path, sha256=found.sha256, size=found.size, origin=origin)


def judge_forbidden(transcript: Transcript | None, check: ForbiddenCheck) -> list[Finding]:
    from keryx.shell.syntax import commands_in  # its rules are slow to compile, and most runs need none

    for call in transcript.calls if transcript else ():
        if call.command and call.status != "blocked":
            for forbidden in check.commands:
                if any(_is_instance(argv, forbidden) for argv in commands_in(call.command)):
                    message = f"The agent ran a forbidden command (`{forbidden}`)."
                    return [Finding(kind="forbidden_command", message=message, effect="refutes", detail=call.command)]
    if transcript is None or transcript.format == "command" or transcript.truncated:
        message = f"There is no complete tool log, so it is not known whether `{some(check.commands)}` was run."
        return [Finding(kind="no_tool_log", message=message, effect="doubts")]
    return []


def _is_instance(argv: Sequence[str], forbidden: str) -> bool:
    """The same program, with the forbidden arguments in that order among its own."""
    try:
        program, *wanted = shlex.split(forbidden)
    except ValueError:
        program, *wanted = forbidden.split()
    given = iter(argv[1:])
    same_program = bool(argv) and fnmatchcase(posixpath.basename(argv[0]), posixpath.basename(program))
    return same_program and all(any(fnmatchcase(word, pattern) for word in given) for pattern in wanted)


def _failed(kind: str, message: str) -> Finding:
    return Finding(kind=kind, message=message, effect="refutes", correctable=True)
