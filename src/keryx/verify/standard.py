"""Deciding whether a result meets what its task requires: proof, or only that nothing broke."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from keryx.core.records import Verdict
from keryx.verify.checks.base import InspectedCheck
from keryx.verify.checks.registry import KINDS
from keryx.verify.commands import CommandsOutcome
from keryx.verify.compare import Comparison, is_listed
from keryx.verify.exam.grading import proving_tests
from keryx.verify.exam.running import ExamRun, run_exam
from keryx.verify.findings import Finding, Review, count, some
from keryx.verify.harness.split import MAX_SOURCE_BYTES
from keryx.verify.hollow.findings import hollow_work
from keryx.verify.judge_run import OLD_FAILURES
from keryx.verify.proof.proof import HIDDEN, ExamProof, Proved, prove
from keryx.verify.proof.trials import SuiteChecks
from keryx.verify.records import MAX_NAMES, CheckResult, Proof, ProofItem
from keryx.verify.request import VerifierResources, VerifyRequest
from keryx.verify.syntax.edit import edits_of
from keryx.verify.syntax.mentions import is_vendored
from keryx.verify.syntax.source import language_of

_GENERATED = re.compile(r"(^|/)dist/|\.min\.js$|_pb2\w*\.py$|\.pb\.go$")
_MAX_FUNCTIONS = 200
_CAUSES = ("check_changed", "stale_install", "environment_altered")
_STILL_WORTH_TRYING = (*OLD_FAILURES, "check_changed", "check_cut_short", "tests_gone", "tests_skipped")


def is_worth_examining(request: VerifyRequest, commands: CommandsOutcome) -> bool:
    """Whether more trials could matter. Failed or incomplete checks settle the verdict already."""
    counted = [each for _, findings in commands.trials for each in findings if each.effect != "notes"]
    did_run = len(commands.trials) == sum(len(suite.checks) for suite, _ in commands.suites)
    if request.criteria.require is None or not did_run or any(each.kind not in _STILL_WORTH_TRYING for each in counted):
        return False
    # Trials under settings that are in doubt would show nothing.
    is_in_doubt = any(each.kind == "check_changed" for each in counted)
    return not (is_in_doubt and set(commands.split.kinds.values()) - {"tests", "other"})


def sit_exam(resources: VerifierResources, request: VerifyRequest, commands: CommandsOutcome) -> ExamRun | None:
    """Run the exam on the work alone, without the worker's tests and settings."""
    if (exam := request.criteria.exam) is None or exam.tree is None:
        return None
    suite, split = commands.suites[0][0], commands.split
    checks = SuiteChecks(suite, [trial for trial, _ in commands.trials if trial.check in suite.checks])
    restored = split.restored_for(each.reach for each in checks.trials) | split.kept_from_hidden
    return run_exam(resources.store, checks, resources.store.edit(request.result, restored), exam.tree)


def examine(
    resources: VerifierResources, request: VerifyRequest, commands: CommandsOutcome, exam: ExamRun | None
) -> Proved:
    """Look for proof and for hollow work."""
    split = commands.split
    is_skipped = {
        path: is_vendored(path) or (old and _GENERATED.search(path)) for path, (old, _) in split.source.items()
    }
    edits = edits_of({path: each for path, each in split.source.items() if not is_skipped[path]})
    suites = [
        (SuiteChecks(suite, [trial for trial, _ in commands.trials if trial.check in suite.checks]), tree)
        for suite, tree in commands.suites
    ]
    passed = [trial for trial, findings in commands.trials if all(each.kind != "check_changed" for each in findings)]
    proved = prove(resources, request, split, edits, suites, passed, _exam_proof(request, exam))
    tests = split.tests | {path: (b"", text.encode()) for path, text in (exam.sources.items() if exam else ())}
    askers = any(each.by == "asker" for each in proved.items)
    proved.findings += [
        *hollow_work(resources.store, request.result, edits, tests, request.criteria, is_proved=askers),
        *_unread(resources, commands),
    ]
    if proved.items or request.criteria.require == "no-regression":
        _excuse_old_failures(commands)
    return proved


def _exam_proof(request: VerifyRequest, run: ExamRun | None) -> ExamProof | None:
    tests = proving_tests(request.criteria, run) if run else set()
    return ExamProof(run.checks, run.tree, tests, run.selection) if run and tests else None


def _unread(resources: VerifierResources, commands: CommandsOutcome) -> Iterator[Finding]:
    entries = {path: each.new.oid for path, each in commands.split.work.items() if each.new and language_of(path)}
    sizes = resources.store.sizes(
        oid for path, oid in entries.items() if not commands.split.source.get(path, (b"", b"x"))[1]
    )
    if large := [path for path, oid in entries.items() if sizes.get(oid, 0) > MAX_SOURCE_BYTES]:
        message = (
            f"{some(large)} is over the {MAX_SOURCE_BYTES >> 20} MB of source that Keryx reads, so it was not examined."
        )
        yield Finding(kind="source_too_large", message=message, effect="doubts")


def _excuse_old_failures(commands: CommandsOutcome) -> None:
    """Turn tests that failed on the base too from a refutation into a doubt."""
    for trial, findings in (each for each in commands.trials if not each[0].check.hidden):  # those state the goal
        old = Comparison.of(trial.base, trial.result).already_failing
        unlisted = {name for name in old if not is_listed(name, trial.known_failures)}
        findings[:] = [trial.old_failures(unlisted) if each.kind == "tests_failing" else each for each in findings]
        if trial.is_found and not Comparison.of(trial.base, trial.result).fixed:  # the work was about something else
            findings[:] = [each.changed(correctable=False) if each.kind in OLD_FAILURES else each for each in findings]


@dataclass(frozen=True)
class Standard:
    """What was required, with the proof, check results and reviews that could meet it."""

    request: VerifyRequest
    proved: Proved | None
    checks: Sequence[CheckResult]
    reviews: Sequence[Review]

    @property
    def items(self) -> list[ProofItem]:
        inspected = [each for each in self.checks if issubclass(KINDS[each.kind], InspectedCheck)]
        newly_passing = [each for each in inspected if each.outcome == "passed" and each.passed_before is False]
        names = [HIDDEN if each.hidden else each.label for each in newly_passing]
        items = [ProofItem(kind="check", name=name, by="asker", trial="base") for name in names]
        passes = (each.reviewer for each in self.reviews if each.opinion == "pass")
        items += (ProofItem(kind="review", name=name, by="asker", trial="review") for name in passes)
        return list(dict.fromkeys([*(self.proved.items if self.proved else ()), *items]))

    def lack_of_proof(self, others: Sequence[Finding]) -> Iterator[Finding]:
        """Yield `no_proof`, unless another finding is its cause or a review may still bring proof."""
        criteria, proved = self.request.criteria, self.proved
        if any(each.effect == "refutes" or (each.effect == "doubts" and each.kind in _CAUSES) for each in others):
            return
        if criteria.require != "proof" or proved is None or self.items or any(each.reviewer for each in criteria.all):
            return
        fact = f"Nothing shows that the work does anything: {proved.lack}."
        cure = (
            "The hub's config requires proof."
            if criteria.hub_requires_proof
            else "If it is meant to change no behaviour, use `--require no-regression`."
        )
        yield Finding(
            kind="no_proof",
            message=f"The work needs a test or a check that fails without it. {cure}",
            correction=f"{fact} {proved.remedy} If no test can tell the difference, change nothing and say why.",
            effect="doubts",
            correctable=bool(proved.remedy),
        )

    def proof(self, verdict: Verdict, findings: Sequence[Finding]) -> Proof | None:
        if (require := self.request.criteria.require) is None:
            return None
        items = self.items if require == "proof" and verdict != "refuted" else []
        if items:
            summary = _sentence(items)
        elif require == "no-regression":
            standing = "nothing broke" if verdict == "verified" else "that is not established"
            summary = f"No proof was required, only no regression: {standing}."
        else:
            is_lack = any(each.kind in ("no_proof", "stale_install") for each in findings)
            why = self.proved.lack if self.proved and is_lack and verdict != "refuted" else None
            summary = f"No proof: {why or 'nothing was seen to fail without this change and pass with it'}."
        functions = self.proved.functions[:_MAX_FUNCTIONS] if self.proved else []
        return Proof(summary=summary, require=require, shown=bool(items), items=items[:MAX_NAMES], functions=functions)


def _sentence(items: Sequence[ProofItem]) -> str:
    tests = [each.name for each in items if each.kind == "test"]
    checks = [each.name if each.name == HIDDEN else f"`{each.name}`" for each in items if each.kind == "check"]
    said = [
        f"{count(len(names), noun)} {'fails' if len(names) == 1 else 'fail'} without this change: {some(names, 3)}."
        for noun, names in (("test", tests), ("check", checks))
        if names
    ]
    said += (f"The review by {each.name} passed it." for each in items if each.kind == "review")
    if all(each.trial == "whole_change" for each in items):
        said.append("No function that Keryx can knock out accounts for that, so the trial was to take the change back.")
    return " ".join(said)
