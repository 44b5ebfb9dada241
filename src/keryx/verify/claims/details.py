"""Grades the details that a report gives.

Files and commits are held against the diff or, without one, the tool log. Measurements and quoted output are held
against what commands printed.
"""

import posixpath
import re
from bisect import bisect_left
from collections import defaultdict
from functools import cached_property

from keryx.shell.programs import basename
from keryx.transcripts.parsing import edit_targets
from keryx.verify.claims.activity import Activity
from keryx.verify.claims.facts import Facts, Grading
from keryx.verify.claims.report import Assertion

_MAX_CHARACTERS = 8_000_000
_TIMING = re.compile(r"(?i)\d ?(?:[mnµu]?s|sec\w*)\b|faster|speed-?up|elapsed|time")
_NUMBER = re.compile(r"\d{1,15}(?:\.\d{1,20})?(?:e[+-]?\d{1,2})?")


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


class FigureGrader:
    def __init__(self, activity: Activity) -> None:
        self._activity = activity

    @cached_property
    def _observed(self) -> str:
        """Return the goal, and all output other than the agent's own text read back."""
        transcript = self._activity.transcript
        outputs = (call.output for at, call in enumerate(transcript.calls) if at not in self._activity.own_text_calls)
        return f"{transcript.goal}\n" + "\n".join(outputs)[-_MAX_CHARACTERS:]

    @cached_property
    def _numbers(self) -> list[float]:
        texts = (self._observed, self._observed.replace(",", ""))
        return sorted({float(number) for text in texts for number in _NUMBER.findall(text)})

    @cached_property
    def _words(self) -> str:
        return _squeezed(self._observed)

    @cached_property
    def _timed(self) -> bool:
        calls = self._activity.transcript.calls
        runs = {run.call for run in self._activity.runs if not run.tally}
        return any(_TIMING.search(calls[position].output) for position in runs)

    def figure(self, figure: str) -> Grading | None:
        if not figure[-1].isdigit():
            return None if self._timed else Grading("unproven", f"no run in the log timed anything, to give {figure}")
        if self._was_printed(figure.replace(",", "")):
            return Grading("supported", "the figure is in the log's output", evidence=figure)
        return Grading("unproven", f"no command printed {figure}, or a number that rounds to it")

    def _was_printed(self, figure: str) -> bool:
        margin = 10.0 ** -len(figure.partition(".")[2])
        for scale in (1, 100, 1000, 0.01, 0.001):  # Percentages, and the next unit up or down.
            low, high = (float(figure) - margin / 2) / scale, (float(figure) + margin) / scale
            place = bisect_left(self._numbers, low)
            if place < len(self._numbers) and self._numbers[place] < high:
                return True
        return False

    def output(self, quoted: str) -> Grading | None:
        lines = [line for line in quoted.splitlines() if len(_squeezed(line)) >= 8 and not line.startswith("$")]
        if not lines:
            return None
        if seen := next((line for line in lines if _squeezed(line) in self._words), None):
            return Grading("supported", "a command printed it", evidence=seen)
        for position in sorted(self._activity.own_text_calls):
            call = self._activity.transcript.calls[position]
            if _squeezed(lines[0]) in _squeezed(str(call.arguments)):
                reason = "the agent wrote this text itself; no command produced it"
                return Grading("unproven", reason, evidence=lines[0], call=position)
        return Grading("unproven", "no command produced this output", evidence=lines[0])


def _squeezed(text: str) -> str:
    return re.sub(r"[\W_]+", "", text).lower()
