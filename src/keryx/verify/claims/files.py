"""Grades claims about files and commits against the diff or, without one, the tool log."""

import posixpath
from collections import defaultdict
from functools import cached_property

from keryx.shell.programs import basename
from keryx.transcripts.parsing import edit_targets
from keryx.verify.claims.activity import Activity
from keryx.verify.claims.facts import Facts, Grading
from keryx.verify.claims.report import Assertion


class FileGrader:
    def __init__(self, activity: Activity, facts: Facts | None) -> None:
        self._activity, self._calls, self._facts = activity, activity.transcript.calls, facts
        self._written = {basename(edit.path).lower(): edit for edit in activity.edits}

    def file(self, claim: Assertion, is_listed: bool) -> Grading | None:
        facts = self._facts
        if facts and (relative := facts.seen(claim.subject)):
            return self._by_diff(claim, relative, facts, is_listed)
        return self._by_log(claim) if self._calls or not facts else None

    @cached_property
    def _by_name(self) -> dict[str, list[str]]:
        """Index the paths of the base and the result by lower-case name, with and without the suffix."""
        paths: dict[str, list[str]] = defaultdict(list)
        for path in sorted(self._facts.files | self._facts.changed.keys()) if self._facts else ():
            name = basename(path).lower()
            for key in {name, name.rpartition(".")[0]}:
                paths[key].append(path)
        return paths

    def _by_diff(self, claim: Assertion, relative: str, facts: Facts, is_listed: bool) -> Grading | None:
        name, is_deletion = basename(relative), claim.kind == "file_deleted"
        namesakes = self._by_name.get(name.lower(), [])
        folder = f"/{posixpath.dirname(relative).lower()}".rstrip("/")
        meant = [path for path in namesakes if f"/{posixpath.dirname(path).lower()}".endswith(folder)]
        meant += (path for path in facts.changed if is_listed and f"/{relative}/" in f"/{path}")
        for path in meant:
            if path in facts.changed and (facts.changed[path] == "deleted") == is_deletion:
                return Grading("supported", "the diff shows it", "diff", f"{facts.changed[path]} {path}")
        present = [path for path in meant if path in facts.files]
        if not is_deletion and (earlier := facts.changed_earlier.intersection(present)):
            return Grading("supported", "an earlier turn changed it", "diff", min(earlier))
        # "Fixed x.py" may name the place where the fault showed, and not that of the change.
        if (
            not claim.firm
            or (is_deletion and not present)
            or (claim.kind == "file_fixed" and facts.changed and present)
        ):
            return None
        edit = self._written.get(name.lower())
        if is_deletion:
            reason, excused = f"{present[0]} still exists", len(present) > 1 or present[0] in facts.changed
        elif present:
            reason, excused = f"{present[0]} did not change", bool(edit and (is_listed or not facts.seen(edit.path)))
        else:  # It may have been written and removed again, or be in another folder.
            reason = f"{claim.subject} does not exist in the result"
            excused = bool(edit) or any(path in facts.changed for path in namesakes) or self._made_by_a_run(name)
        summary = ", ".join(f"{change} {path}" for path, change in list(facts.changed.items())[:10])
        return Grading("unproven" if excused else "contradicted", reason, "diff", summary or "the diff is empty")

    def _made_by_a_run(self, name: str) -> bool:
        return any(
            name in run.command or name in run.source or name in self._calls[run.call].output
            for run in {run.call: run for run in self._activity.runs}.values()
            if run.role in ("program", "build") and run.outcome not in ("failed", "not_started")
        )

    def _by_log(self, claim: Assertion) -> Grading | None:
        name, refused = basename(claim.subject), None
        if edit := self._written.get(name.lower()):
            return Grading("supported", "the log shows the edit", evidence=f"edited {edit.path}", call=edit.call)
        if not claim.firm or claim.kind == "file_fixed":
            return None
        for at, call in enumerate(self._calls):
            if name in map(basename, edit_targets(call.name, call.arguments)):
                refused = Grading("contradicted", f"no edit of {name} succeeded", evidence=call.output, call=at)
            elif (
                call.status in ("ok", "unknown") and name in (call.command or "") and "No such file" not in call.output
            ):
                return None
        if refused or self._made_by_a_run(name) or any(name in call.output for call in self._calls):
            return refused
        return Grading("unproven", f"nothing in the log touches {claim.subject}")

    def commit(self, commit: str) -> Grading | None:
        exists = self._facts.has_commit(commit) if self._facts else None
        if exists:
            return Grading("supported", "the repository has the commit", "diff", commit)
        # It may be in another repository, or have been amended since.
        for position in sorted({position for position, argv in self._activity.commands if argv[0] == "git"}):
            call = self._calls[position]
            if commit[:7] in call.output and commit[:7] not in (call.command or ""):
                return Grading("supported", "git printed the commit", evidence=call.output, call=position)
        if exists is False:
            return Grading("contradicted", f"the repository has no commit {commit}", "diff", commit)
        return Grading("unproven", f"no git command printed {commit}") if self._calls or not self._facts else None
