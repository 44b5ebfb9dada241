"""The verifier's entry point: from a request to a judgement."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from keryx.core.files import matcher
from keryx.core.records import printable
from keryx.snapshots.environment import fingerprint, unreachable_installs
from keryx.snapshots.records import Change
from keryx.snapshots.store import SnapshotStore
from keryx.verify.amendments import allowing_approved, amendment_notes
from keryx.verify.checks.base import InspectedCheck, ProcessCheck
from keryx.verify.checks.registry import KINDS
from keryx.verify.commands import BaseTrial, CommandRuns, CommandsOutcome
from keryx.verify.compare import Comparison
from keryx.verify.criteria import has_acceptance_prose, has_stray_checks, no_check
from keryx.verify.external_work import edited_after_install
from keryx.verify.findings import Artifact, Finding, Review, some
from keryx.verify.history import history_notes
from keryx.verify.records import MAX_CHECK_FILES, CheckResult, Evidence, Judgement, verdict_of
from keryx.verify.reports.failures import failure_texts
from keryx.verify.request import VerifierResources, VerifyRequest
from keryx.verify.requirements import Exam, FixedCheck

if TYPE_CHECKING:
    from keryx.verify.proof.proof import Proved
    from keryx.verify.standard import Standard

_WORST_FIRST = {"refutes": 0, "doubts": 1, "notes": 2}
_ABOUT_THE_HARNESS = ("check_changed", "tests_gone", "tests_skipped", "environment_altered")
_MAX_FINDINGS = 50


@dataclass(frozen=True)
class Subject:
    """What an inspected check may look at."""

    resources: VerifierResources
    request: VerifyRequest
    changes: Sequence[Change]
    commands: CommandsOutcome
    is_refuted: bool
    """The findings so far refute the result already."""

    @property
    def store(self) -> SnapshotStore:
        return self.resources.store


@dataclass
class _Gathered:
    findings: list[Finding] = field(default_factory=list)
    of_guards: list[Finding] = field(default_factory=list)
    """The findings, among those, of checks that doing nothing passes."""
    checks: list[CheckResult] = field(default_factory=list)
    artifacts: list[Artifact] = field(default_factory=list)
    reviews: list[Review] = field(default_factory=list)


class Verifier:
    def __init__(self, resources: VerifierResources) -> None:
        self._resources = resources
        self._store = resources.store

    def try_base(self, request: VerifyRequest) -> BaseTrial:
        """Run the checks on the base, and keep that run. With `outside_state`, it must come before the work."""
        runs = CommandRuns(self._resources, request, [], "" if request.outside_state else _environment_of(request))
        with runs:
            return runs.try_base()

    def try_exam(self, request: VerifyRequest, report: str) -> tuple[Exam, list[str]]:
        """Make an exam of the tests that an examiner's result adds. Also returns the faults that it could mend."""
        from keryx.verify.exam.writing import try_exam  # slow to load

        base, on_base = request.base.tree, replace(request, result=request.base.tree)
        runs = CommandRuns(self._resources, on_base, [], "" if request.outside_state else _environment_of(request))
        with runs:
            changes = self._store.changes(base, request.result)
            return try_exam(self._store, runs.checks_on_base(), base, changes, report, request.criteria.bullets)

    def without_checks(self, request: VerifyRequest, findings: Sequence[Finding]) -> Judgement:
        """Return `unproven` for these reasons, for a result on which no check is run."""
        return Judgement(
            verdict="unproven",
            findings=tuple(findings[:_MAX_FINDINGS]),
            evidence="none",
            checks=(),
            base=request.base.tree,
            result=request.result,
            files_changed=len(self._store.changes(request.base.tree, request.result)),
            environment=_environment_of(request),
            isolation="bubblewrap" if self._resources.sandbox.available else "none",
        )

    def judge(self, request: VerifyRequest) -> Judgement:
        changes = self._store.changes(request.base.tree, request.result)
        request = replace(request, criteria=allowing_approved(request.criteria, changes))
        if not changes and request.criteria.asks_a_question:  # the project's tests say nothing about an answer
            request = replace(request, criteria=request.criteria.changed(checks=(), notes=()))
        environment = _environment_of(request)
        with CommandRuns(self._resources, request, changes, "" if request.outside_state else environment) as runs:
            commands = runs.run()
            # `keryx verify` loads these while the checks run.
            from keryx.verify.exam.grading import exam_findings, graded
            from keryx.verify.standard import Standard, examine, is_worth_examining, sit_exam

            exam = proved = None
            if (changes or request.outside_state) and is_worth_examining(request, commands):
                exam = sit_exam(self._resources, request, commands)
                proved = examine(self._resources, request, commands, exam)
            runs.finish()
            if _rests_on_an_inherited_run(request, commands, proved) and self._base_differs(request, commands):
                runs.close()
                return self.judge(replace(request, inherits_runs=False))
            audit, doubts = None, list[Finding]()
            if request.transcript:
                from keryx.verify.judge_report import judge_report  # its rules are slow to compile

                audit, doubts = judge_report(self._store, request, changes, commands, proved)
        gathered = _Gathered(findings=[*request.known, *commands.findings, *(proved.findings if proved else ())])
        # Reviewers come last, and are spared a result that is refuted already.
        for fixed in sorted(request.criteria.checks, key=lambda fixed: fixed.check.reviewer is not None):
            refuted = verdict_of(gathered.findings + doubts) == "refuted"
            self._judge_check(fixed, Subject(self._resources, request, changes, commands, refuted), gathered)
        gathered.findings += doubts
        standard = Standard(request, proved, gathered.checks, gathered.reviews)
        findings = [*gathered.findings, *self._gaps(request, changes, gathered, standard)]
        is_reviewed = any(each.opinion == "pass" for each in gathered.reviews)
        requirements = graded(request.criteria, exam, is_reviewed=is_reviewed)
        findings += exam_findings(request.criteria, exam, requirements)
        if request.held_back:  # a check may fail only because Keryx took those changes out
            excused = [each for each in findings if each.effect == "refutes" and each not in gathered.of_guards]
            findings = [each.changed(effect="doubts") if each in excused else each for each in findings]
        findings.sort(key=lambda finding: (_WORST_FIRST[finding.effect], finding.kind == "no_proof"))
        return Judgement(
            verdict=verdict_of(findings),
            proof=standard.proof(verdict_of(findings), findings),
            findings=tuple(findings[:_MAX_FINDINGS]),
            evidence=_strongest_evidence(request, gathered, findings),
            checks=tuple(gathered.checks),
            requirements=tuple(requirements),
            claims=audit.claims if audit else (),
            unchecked_sentences=len(audit.unchecked) if audit else 0,
            reviews=tuple(gathered.reviews),
            artifacts=tuple(gathered.artifacts),
            base=request.base.tree,
            result=request.result,
            files_changed=len(changes),
            environment=environment,
            isolation="bubblewrap" if self._resources.sandbox.available else "none",
            check_files=tuple(map(printable, commands.check_files[:MAX_CHECK_FILES])),
            to_approve=tuple(map(printable, commands.to_approve[:MAX_CHECK_FILES]))
            if any(each.kind in _ABOUT_THE_HARNESS and each.effect != "notes" for each in findings)
            else (),
        )

    def _base_differs(self, request: VerifyRequest, commands: CommandsOutcome) -> bool:
        """Run the base itself, and return whether it does otherwise than the inherited run."""
        own = self.try_base(replace(request, inherits_runs=False))
        pairs = zip(own.trials, (trial.base for trial, _ in commands.trials), strict=False)
        is_same = all(each.result.green and other and each.result.passing == other.passing for each, other in pairs)
        return bool(own.failed_setup) or not is_same

    def _judge_check(self, fixed: FixedCheck, subject: Subject, gathered: _Gathered) -> None:
        """Add one check's result and findings. A check that was not judged stays `unproven`."""
        check = fixed.check
        result = CheckResult(
            kind=check.kind, label=check.label, origin=fixed.origin, hidden=check.hidden, outcome="unproven"
        )
        findings: Sequence[Finding] | None = None
        if isinstance(check, InspectedCheck):
            if (inspection := check.inspect(subject)) is not None:
                findings = inspection.findings
                gathered.artifacts += inspection.artifacts
                gathered.reviews += inspection.reviews
                if not (check.is_guard or check.reviewer):
                    result = result.changed(passed_before=inspection.passed_before)
        elif judged := next((each for each in subject.commands.trials if each[0].check == check), None):
            trial, findings = judged
            run = trial.result
            if run.screenshot and not check.hidden:  # a receipt lists every artifact
                gathered.artifacts.append(self._screenshot(run.screenshot, len(gathered.checks) + 1))
            result = result.changed(
                passed_before=trial.passed_on_base,
                exit_code=run.exit_code,
                seconds=run.seconds,
                tests=Comparison.of(trial.base, run).summary(run.flaky) if run.tests else None,
                output=self._resources.blobs.put(run.output.encode()),
                failures=self._resources.blobs.put(json.dumps(failure_texts(run.tests, run.output)).encode())
                if run.tests and run.failing
                else None,
            )
        if findings is not None:
            verdict = verdict_of(findings)
            result = result.changed(
                outcome="passed" if verdict == "verified" else "failed" if verdict == "refuted" else verdict
            )
            findings = [finding.changed(hidden=check.hidden) for finding in findings]
            gathered.findings += findings
            gathered.of_guards += findings if check.is_guard else []
        gathered.checks.append(result)

    def _screenshot(self, sha256: str, number: int) -> Artifact:
        name, size = f"check-{number}.png", self._resources.blobs.path(sha256).stat().st_size
        return Artifact(name=name, path=name, sha256=sha256, size=size, origin="checks")

    def _gaps(
        self, request: VerifyRequest, changes: Sequence[Change], gathered: _Gathered, standard: Standard
    ) -> Iterator[Finding]:
        """Yield what keeps the result from being shown right even if no check found anything wrong."""
        proofs = [result for result in gathered.checks if not KINDS[result.kind].is_guard]
        passed = [result for result in proofs if result.outcome == "passed"]
        nothing_new = len(passed) == len(proofs) and all(result.passed_before for result in proofs)
        if not proofs:
            yield no_check()
        elif len(passed) < len(proofs) and verdict_of(gathered.findings) == "verified":
            yield Finding(kind="check_not_run", message="A check was not run.", effect="doubts")
        elif nothing_new and not changes:
            message = "Nothing was changed, and the checks passed already, so they show nothing about the goal."
            yield Finding(kind="no_change", message=message, effect="doubts")
        elif request.criteria.require == "proof":
            yield from standard.lack_of_proof(gathered.findings)
        elif nothing_new:
            message = "The checks passed before the change too: they show that it breaks nothing that they cover."
            yield Finding(
                kind="passed_before", message=message, effect="doubts" if request.needs_new_proof else "notes"
            )
        yield from (Finding(kind="checks_found", message=each, effect="notes") for each in request.criteria.notes)
        for globs, command in request.criteria.not_run.items():
            if untested := list(filter(matcher(globs.split()), (change.path for change in changes))):
                message = f"The tests for {some(untested)} were not run. Give `{command}` as a check too."
                yield Finding(kind="check_not_run", message=message, effect="doubts")
        if request.left_out:
            yield _left_out(request)
        if request.held_back:
            yield _held_back(request)
        yield from amendment_notes(request.criteria)
        yield from history_notes(self._store, request.base)
        if has_stray_checks(request.criteria.goal):
            message = "A `check:` bullet outside the goal's `## Acceptance` section is not a check, and was not run."
            yield Finding(kind="stray_check_bullet", message=message, effect="notes")
        if has_acceptance_prose(request.criteria.goal):
            message = "Text under the goal's `## Acceptance` that is not a bullet is no criterion, and was not checked."
            yield Finding(kind="acceptance_prose", message=message, effect="notes")
        if any(isinstance(check, ProcessCheck) for check in request.criteria.all):
            yield from self._environment_gaps(request, nothing_new and not standard.items)

    def _environment_gaps(self, request: VerifyRequest, nothing_new: bool) -> Iterator[Finding]:
        sandbox = self._resources.sandbox
        unreachable, _ = unreachable_installs(request.base, request.path, isolated=sandbox.available)
        if unreachable:
            message = f"Without a sandbox, the editable install of {some(unreachable)} cannot be pointed at the result."
            yield Finding(kind="stale_install", message=message, effect="doubts")
        if request.uncontrolled and nothing_new:  # a rigged environment makes the base pass as well
            yield from edited_after_install(request.base)
        if not sandbox.available:
            yield Finding(
                kind="no_sandbox", message=f"The checks ran without a sandbox: {sandbox.problem}.", effect="notes"
            )


def _rests_on_an_inherited_run(request: VerifyRequest, commands: CommandsOutcome, proved: Proved | None) -> bool:
    """Whether the work would be blamed for a failure or a lack of proof, by a run that was not made on its base."""
    has_failed = any(each.effect != "notes" for _, findings in commands.trials for each in findings)
    lacks_proof = request.criteria.require == "proof" and proved is not None and not proved.items
    return commands.has_inherited_base and (has_failed or lacks_proof or not commands.trials)


def _environment_of(request: VerifyRequest) -> str:
    runs_commands = request.criteria.setup or any(isinstance(check, ProcessCheck) for check in request.criteria.all)
    return fingerprint(request.base, request.path if runs_commands else "")


def _left_out(request: VerifyRequest) -> Finding:
    """Return the finding for ignored files that the agent wrote. It is a doubt if the work may need one of them."""
    asks = r"(?i)\b(?:write|save|export|create|generate|add|put|produce|store)\b[^.\n]{0,80}(?<![\w/.-])%s(?![\w-])"
    # In place a new file stays in the folder, but a write to a lent or withheld path is thrown away.
    covered = tuple(f"{path}/" for path in request.base.environment + request.base.withheld)
    lost = [path for path in request.left_out if not request.in_place or f"{path}/".startswith(covered)]
    named = [path if "." in path.rpartition("/")[2] else f"{path}/" for path in lost]
    wanted = [
        path
        for path in named
        if re.search(asks % (re.escape(path) + r"\w*" * path.endswith("/")), request.criteria.goal)
    ]
    edited = [path for path in lost if path in request.base.shared]
    fact = (
        f"What the agent wrote to these ignored or withheld paths is not in the result: {some(request.left_out, 20)}."
    )
    return Finding(
        kind="ignored_files_left_out",
        message=fact
        + f" The goal asks for {some(wanted)}: change the ignore rule first." * bool(wanted)
        + f" To let an agent edit {some(edited)}, add it to git." * bool(edited),
        correction=f"{fact} Editing .gitignore does not change that. Move any that the work needs to another path.",
        effect="doubts" if wanted or edited else "notes",
        correctable=not wanted,
    )


def _held_back(request: VerifyRequest) -> Finding:
    fact = (
        f"What the agent wrote to {some(request.held_back, 20)} is not in the result: it copies an ignored file "
        "that was "
        "only lent, or quotes a secret from one."
    )
    return Finding(
        kind="lent_file_copied",
        message=fact + " It is still in the workspace." * request.in_place,
        correction=f"{fact} Take that content out, and read the lent file where it is.",
        effect="doubts",
        correctable=True,
    )


def _strongest_evidence(request: VerifyRequest, gathered: _Gathered, findings: Sequence[Finding]) -> Evidence:
    own = [result for result in gathered.checks if KINDS[result.kind].is_repeatable]
    if any(
        result.exit_code is not None
        or result.outcome == "failed"
        or (result.outcome == "passed" and not KINDS[result.kind].is_guard)
        for result in own
    ):
        return "rerun"
    if any(finding.kind == "false_claim" for finding in findings):
        return "rerun"
    if any(opinion.opinion != "unsure" for opinion in gathered.reviews):
        return "review"
    if request.transcript and request.transcript.calls:
        return "transcript"
    return "report" if request.transcript and request.transcript.report.strip() else "none"
