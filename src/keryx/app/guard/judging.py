"""Judging one turn's change and report, and wording the outcome for the agent and for the person."""

import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

from keryx.app.config import read_config
from keryx.app.guard.records import MAX_SEND_BACKS, Session
from keryx.app.guard.workspace import settings_paths
from keryx.core.records import shorten
from keryx.snapshots.records import Base, Entry
from keryx.snapshots.store import SnapshotStore
from keryx.transcripts.records import Transcript
from keryx.verify.correction import correction
from keryx.verify.findings import Finding, count
from keryx.verify.judge_run import OLD_FAILURES
from keryx.verify.receipts import Signer
from keryx.verify.records import Judgement, verdict_of
from keryx.verify.request import Consult, VerifierResources, VerifyRequest
from keryx.verify.requirements import Requirements
from keryx.verify.verifier import Verifier
from keryx.verify.working_tree import outside_request

_MAX_CORRECTION = 8_000  # Claude Code and Codex move a hook's longer output to a file
_MAX_SHOWN = 5
_NO_CHECK = "Keryx found no tests here, so it checks only what the agent says about files. `keryx init` sets them up."


@dataclass(frozen=True)
class Outcome:
    judgement: Judgement
    """Without secrets, and without the content of hidden checks."""
    receipt: str

    @property
    def counted(self) -> list[Finding]:
        return [each for each in self.judgement.findings if each.effect != "notes"]

    @property
    def correctable(self) -> list[Finding]:
        return [each for each in self.counted if each.correctable]

    @property
    def only_lacks_checks(self) -> bool:
        return {each.kind for each in self.counted} == {"no_check"}

    def of_the_report(self) -> "Outcome":
        """Keep only the false claims, for a turn in which the agent changed nothing."""
        findings = tuple(each for each in self.counted if each.kind == "false_claim")
        return replace(self, judgement=self.judgement.changed(findings=findings))

    def correction(self, number: int) -> str:
        closing = (
            "If the user asked for exactly this, or the cause is a change that you did not make, leave the files as "
            "they are and say so."
        )
        if number == MAX_SEND_BACKS:
            closing += " You will not be sent back again: begin your report with whatever still fails."
        return f"{shorten(correction(self.correctable), _MAX_CORRECTION)} {closing}"

    def notice(self, send_backs: int) -> str:
        judgement = self.judgement
        if self.only_lacks_checks:
            return _NO_CHECK
        after = f" The agent was sent back {count(send_backs, 'time')}." * bool(send_backs)
        if judgement.verdict == "verified":
            proof = judgement.proof.summary if judgement.proof and judgement.proof.shown else "Nothing broke."
            tests = "; ".join(each.tests.describe() for each in judgement.checks if each.tests)
            return f"Keryx: verified. {proof}{f' Tests: {tests}.' * bool(tests)}{after}"
        standing = "The work is still failing." if judgement.verdict == "refuted" else "The work is not verified."
        messages = list(dict.fromkeys(_NO_CHECK if each.kind == "no_check" else each.message for each in self.counted))
        return "\n".join([
            f"Keryx: {judgement.verdict}. {standing}{after}",
            *(f"- {shorten(each, 600)}" for each in messages[:_MAX_SHOWN]),
            f"Details: keryx receipt show {self.receipt}",
        ])  # fmt: skip


@dataclass(frozen=True)
class Judge:
    resources: VerifierResources
    reviewers: Callable[[VerifyRequest], Mapping[str, Consult]]

    def judge(self, session: Session, now: Base, start: str, transcript: Transcript, stop: threading.Event) -> Outcome:
        """Judge the change from the tree `start` to `now`, whose environment serves both."""
        resources, config = self.resources, read_config(self.resources.home)
        base, result = _under_settings_in_force(resources.store, session, now, start)
        request = outside_request(
            resources.store,
            base,
            result,
            Requirements(),
            goal="",
            hub_requires=config.require or "no-regression",
            named=config.checks_for(session.workspace),
        )
        request = replace(request, transcript=transcript, stop=stop, changed_earlier=session.changed_paths)
        if any(check.reviewer for check in request.criteria.all):
            request = replace(request, reviewers=self.reviewers(request))
        judgement = _without_old_blame(Verifier(resources).judge(request))
        receipt = Signer(resources).issue(judgement, request.base, request.criteria)
        shown = resources.redactor.json(judgement.without_hidden(request.criteria).model_dump(mode="json"))
        return Outcome(Judgement.model_validate(shown), receipt)


def _under_settings_in_force(store: SnapshotStore, session: Session, now: Base, start: str) -> tuple[Base, str]:
    """Return the base and the result with the keryx.toml files in force, except for this turn's edits of them."""
    paths, before, after = settings_paths(session.folder), store.entries(start), store.entries(now.tree)
    in_force: dict[str, Entry | None] = dict.fromkeys(paths)
    for path, text in session.settings.items():
        in_force[path] = Entry(before[path].mode if path in before else "100644", store.write(text.encode("latin-1")))
    untouched = {path: entry for path, entry in in_force.items() if entry != before.get(path) == after.get(path)}
    base = now.changed(
        tree=store.edit(start, {path: entry for path, entry in in_force.items() if entry != before.get(path)}),
        folder=session.folder,
        withheld=tuple(path for path in now.withheld if path not in paths),
    )
    return base, store.edit(now.tree, untouched)


def _without_old_blame(judgement: Judgement) -> Judgement:
    """Turn what failed before the turn into a doubt for the person. With no goal, nobody asked for it to pass."""
    failed_before = tuple(f"`{each.label}`" for each in judgement.checks if each.passed_before is False)

    def excused(finding: Finding) -> Finding:
        if finding.kind == "check_failed" and finding.message.startswith(failed_before):
            finding = finding.changed(message=f"{finding.message} It failed before this turn too.")
        elif finding.kind not in OLD_FAILURES:
            return finding
        return finding.changed(effect="doubts", correctable=False)

    findings = tuple(map(excused, judgement.findings))
    return judgement.changed(verdict=verdict_of(findings), findings=findings)
