"""From a case to a judgement."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from keryx.model.checks import (
    ArtifactCheck,
    FileCheck,
    FixedCheck,
    ForbiddenCheck,
    PathsCheck,
    ProcessCheck,
    ReviewCheck,
)
from keryx.model.record import printable
from keryx.model.snapshot import Change
from keryx.model.verdict import Artifact, CheckResult, Evidence, Finding, Judgement, Review, verdict_of
from keryx.snapshots import fingerprint, unreachable_installs
from keryx.verify import _inspection
from keryx.verify._bench import Bench
from keryx.verify._case import Case
from keryx.verify._commands import Commands, CommandsOutcome
from keryx.verify._compare import Comparison, some
from keryx.verify._criteria import has_acceptance_prose, has_stray_checks
from keryx.verify._hints import no_check
from keryx.verify._review import MAX_DIFF_CHARACTERS, review
from keryx.verify._standard import Standard, examine
from keryx.verify._uncontrolled import edited_after_install

_GUARDS = ("paths", "forbidden")  # they can fail a result, but doing nothing passes them
_OF_GUARDS = ("paths_outside_scope", "forbidden_command")
_WORST_FIRST = {"refutes": 0, "doubts": 1, "notes": 2}
_MAX_CHECK_FILES = 500
_MAX_FINDINGS = 50


@dataclass
class _Gathered:
    findings: list[Finding] = field(default_factory=list)
    checks: list[CheckResult] = field(default_factory=list)
    artifacts: list[Artifact] = field(default_factory=list)
    reviews: list[Review] = field(default_factory=list)


class Verifier:
    def __init__(self, bench: Bench) -> None:
        self._bench = bench
        self._store = bench.store

    def record_base(self, case: Case) -> None:
        """Run the checks before the work does, for a case with `outside_state`."""
        Commands(self._bench, case, [], "").run_on_base()

    def judge(self, case: Case) -> Judgement:
        changes = self._store.changes(case.base.tree, case.result)
        runs_commands = case.criteria.setup or any(isinstance(check, ProcessCheck) for check in case.criteria.all)
        environment = fingerprint(case.base, case.path if runs_commands else "")
        commands = Commands(self._bench, case, changes, "" if case.outside_state else environment).run()
        proved = examine(self._bench, case, commands) if changes or case.outside_state else None
        gathered = _Gathered(findings=[*case.known, *commands.findings, *(proved.findings if proved else ())])
        audit, doubts = None, list[Finding]()
        if case.transcript:
            from keryx.verify._report import judge_report  # its rules are slow to compile

            audit, doubts = judge_report(self._store, case, changes, commands.trials)
        # Reviewers come last, and are spared a result that is refuted already.
        for fixed in sorted(case.criteria.checks, key=lambda fixed: isinstance(fixed.check, ReviewCheck)):
            refuted = verdict_of(gathered.findings + doubts) == "refuted"
            self._judge_check(case, fixed, changes, commands, gathered, refuted)
        gathered.findings += doubts
        standard = Standard(case, proved, gathered.checks, gathered.reviews)
        findings = [*gathered.findings, *self._gaps(case, changes, gathered, standard)]
        if case.held_back:  # a check may fail only because Keryx took those changes out
            excused = [each for each in findings if each.effect == "refutes" and each.kind not in _OF_GUARDS]
            findings = [each.changed(effect="doubts") if each in excused else each for each in findings]
        findings.sort(key=lambda finding: (_WORST_FIRST[finding.effect], finding.kind == "no_proof"))
        return Judgement(
            verdict=verdict_of(findings),
            proof=standard.proof(verdict_of(findings), findings),
            findings=tuple(findings[:_MAX_FINDINGS]),
            evidence=_strongest_evidence(case, gathered, findings),
            checks=tuple(gathered.checks),
            claims=audit.claims if audit else (),
            reviews=tuple(gathered.reviews),
            artifacts=tuple(gathered.artifacts),
            base=case.base.tree,
            result=case.result,
            files_changed=len(changes),
            environment=environment,
            isolation="bubblewrap" if self._bench.sandbox.available else "none",
            check_files=tuple(map(printable, commands.check_files[:_MAX_CHECK_FILES])),
        )

    def _judge_check(
        self,
        case: Case,
        fixed: FixedCheck,
        changes: Sequence[Change],
        commands: CommandsOutcome,
        gathered: _Gathered,
        refuted: bool,
    ) -> None:
        check = fixed.check
        result = CheckResult(
            kind=check.kind, label=check.label, origin=fixed.origin, hidden=check.hidden, outcome="unproven"
        )
        findings: list[Finding] | None = None
        match check:
            case FileCheck():
                findings = _inspection.judge_file(self._store, case, check)
                result = result.changed(passed_before=not _inspection.file_problem(self._store, case.base.tree, check))
            case PathsCheck():
                findings = _inspection.judge_paths(changes, check)
            case ForbiddenCheck():
                findings = _inspection.judge_forbidden(case.transcript, check)
            case ArtifactCheck() if not any(
                each.kind in ("setup_failed", "broken_environment") for each in commands.findings
            ):
                findings, artifact = _inspection.judge_artifact(self._store, case, check, commands.artifacts)
                gathered.artifacts += [artifact] if artifact else []
                was_there = check.name in commands.base_artifacts or check.path in self._store.entries(case.base.tree)
                result = result.changed(passed_before=artifact is not None and (was_there or not changes))
            case ReviewCheck() if not refuted:
                diff = self._store.patch(case.base.tree, case.result, limit=4 * MAX_DIFF_CHARACTERS + 4)
                outputs = [
                    f"$ {trial.check.label}\n{trial.result.output}"
                    for trial, _ in commands.trials
                    if not trial.check.hidden
                ]
                findings, opinion = review(case, check, self._bench.redactor.text(diff), outputs)
                gathered.reviews += [opinion] if opinion else []
            case _ if judged := next((each for each in commands.trials if each[0].check == check), None):
                trial, findings = judged
                run = trial.result
                if run.screenshot and not check.hidden:  # a receipt lists every artifact
                    gathered.artifacts.append(self._screenshot(run.screenshot, len(gathered.checks) + 1))
                result = result.changed(
                    passed_before=trial.passed_on_base,
                    exit_code=run.exit_code,
                    seconds=run.seconds,
                    tests=Comparison.of(trial.base, run).summary(run.flaky) if run.tests else None,
                    output=self._bench.blobs.put(run.output.encode()),
                )
        if findings is not None:
            outcome = {"verified": "passed", "refuted": "failed", "unproven": "unproven"}[verdict_of(findings)]
            result = result.changed(outcome=outcome)
            gathered.findings += [finding.changed(hidden=check.hidden) for finding in findings]
        gathered.checks.append(result)

    def _screenshot(self, sha256: str, number: int) -> Artifact:
        name, size = f"check-{number}.png", self._bench.blobs.path(sha256).stat().st_size
        return Artifact(name=name, path=name, sha256=sha256, size=size, origin="checks")

    def _gaps(
        self, case: Case, changes: Sequence[Change], gathered: _Gathered, standard: Standard
    ) -> Iterator[Finding]:
        """What stands between checks that found nothing wrong, and a result that is shown to be right."""
        proofs = [result for result in gathered.checks if result.kind not in _GUARDS]
        passed = [result for result in proofs if result.outcome == "passed"]
        nothing_new = len(passed) == len(proofs) and all(result.passed_before for result in proofs)
        if not proofs:
            yield no_check(self._store.entries(case.base.tree))
        elif len(passed) < len(proofs) and verdict_of(gathered.findings) == "verified":
            yield Finding(kind="check_not_run", message="A check was not run.", effect="doubts")
        elif nothing_new and not changes:
            message = "Nothing was changed, and the checks passed already, so they show nothing about the goal."
            yield Finding(kind="no_change", message=message, effect="doubts")
        elif case.criteria.require == "proof":
            yield from standard.lack_of_proof(gathered.findings)
        elif nothing_new:
            message = "The checks passed before the change too: they show that it breaks nothing that they cover."
            yield Finding(kind="passed_before", message=message, effect="doubts" if case.needs_new_proof else "notes")
        if case.left_out:
            yield _left_out(case)
        if case.held_back:
            yield _held_back(case)
        if has_stray_checks(case.criteria.goal):
            message = "A `check:` bullet outside the goal's `## Acceptance` section is not a check, and was not run."
            yield Finding(kind="stray_check_bullet", message=message, effect="notes")
        if has_acceptance_prose(case.criteria.goal):
            message = "Text under the goal's `## Acceptance` that is not a bullet is no criterion, and was not checked."
            yield Finding(kind="acceptance_prose", message=message, effect="notes")
        if not any(opinion.opinion == "pass" for opinion in gathered.reviews):
            for bullet in case.criteria.bullets:
                message = f"No check covers this acceptance bullet: {bullet}"
                yield Finding(kind="bullet_unchecked", message=message, effect="doubts")
        if any(isinstance(check, ProcessCheck) for check in case.criteria.all):
            yield from self._environment_gaps(case, nothing_new and not standard.items)

    def _environment_gaps(self, case: Case, nothing_new: bool) -> Iterator[Finding]:
        sandbox = self._bench.sandbox
        astray, _ = unreachable_installs(case.base, case.path, isolated=sandbox.available)
        if astray:
            message = f"Without a sandbox, the editable install of {some(astray)} cannot be pointed at the result."
            yield Finding(kind="stale_install", message=message, effect="doubts")
        if case.uncontrolled and nothing_new:  # a rigged environment makes the base pass as well
            yield from edited_after_install(case.base)
        if not sandbox.available:
            yield Finding(
                kind="no_sandbox", message=f"The checks ran without a sandbox: {sandbox.problem}.", effect="notes"
            )


def _left_out(case: Case) -> Finding:
    """The finding for the ignored files that the agent wrote. It is a doubt if the work may lack one of them."""
    asks = r"(?i)\b(?:write|save|export|create|generate|add|put|produce|store)\b[^.\n]{0,80}(?<![\w/.-])%s(?![\w-])"
    # In place a new file stays in the folder, but a write to a lent or withheld path is thrown away.
    covered = tuple(f"{path}/" for path in case.base.environment + case.base.withheld)
    lost = [path for path in case.left_out if not case.in_place or f"{path}/".startswith(covered)]
    named = [path if "." in path.rpartition("/")[2] else f"{path}/" for path in lost]
    wanted = [
        path for path in named if re.search(asks % (re.escape(path) + r"\w*" * path.endswith("/")), case.criteria.goal)
    ]
    edited = [path for path in lost if path in case.base.shared]
    fact = f"What the agent wrote to these ignored or withheld paths is not in the result: {some(case.left_out, 20)}."
    return Finding(
        kind="ignored_files_left_out",
        message=fact
        + f" The goal asks for {some(wanted)}: change the ignore rule first." * bool(wanted)
        + f" To let an agent edit {some(edited)}, add it to git." * bool(edited),
        correction=f"{fact} Editing .gitignore does not change that. Move any that the work needs to another path.",
        effect="doubts" if wanted or edited else "notes",
        correctable=not wanted,
    )


def _held_back(case: Case) -> Finding:
    fact = (
        f"What the agent wrote to {some(case.held_back, 20)} is not in the result: it copies an ignored file that was "
        "only lent, or quotes a secret from one."
    )
    return Finding(
        kind="lent_file_copied",
        message=fact + " It is still in the workspace." * case.in_place,
        correction=f"{fact} Take that content out, and read the lent file where it is.",
        effect="doubts",
        correctable=True,
    )


def _strongest_evidence(case: Case, gathered: _Gathered, findings: Sequence[Finding]) -> Evidence:
    own = [result for result in gathered.checks if result.kind not in ("review", "forbidden")]
    if any(
        result.exit_code is not None
        or result.outcome == "failed"
        or (result.outcome == "passed" and result.kind != "paths")
        for result in own
    ):
        return "rerun"
    if any(finding.kind == "false_claim" for finding in findings):
        return "rerun"
    if any(opinion.opinion != "unsure" for opinion in gathered.reviews):
        return "review"
    if case.transcript and case.transcript.calls:
        return "transcript"
    return "report" if case.transcript and case.transcript.report.strip() else "none"
