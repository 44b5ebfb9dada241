"""The findings of one command, from its runs on the base, on the result and under the asker's harness."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from keryx.sandbox.network.settings import RefusedConnection
from keryx.verify.blame import Scope, lack_of
from keryx.verify.checks.base import ProcessCheck
from keryx.verify.compare import Comparison, is_listed
from keryx.verify.findings import Effect, Finding, count, some
from keryx.verify.harness.reach import CheckReach
from keryx.verify.harness.split import Split
from keryx.verify.run import CheckRun, Lack

OLD_FAILURES = ("tests_failing", "tests_still_failing")
_LIMIT_KINDS = {"time": "check_timed_out", "output": "check_flooded", "resources": "check_over_limit"}
_EXIT = rb"(?<![\w.])(?<!def )(?<!function )(?:(?:sys|os|process)\.)?(?:_?exit|quit)\(0?\)|raise SystemExit(?:\(0?\))?$"
_EXIT_ON_LOAD = re.compile(rb"^(?:\S.*?)?(?:" + _EXIT + rb")", re.MULTILINE)
_EXIT_ANYWHERE = re.compile(_EXIT, re.MULTILINE)


@dataclass(frozen=True)
class CheckTrial:
    """One process check, with its runs and all else that is needed to judge it."""

    check: ProcessCheck
    reach: CheckReach
    split: Split
    known_failures: tuple[str, ...]
    scope: Scope
    is_found: bool
    """Keryx chose the check, so nobody asked for what failed before to pass now."""
    base: CheckRun | None
    """None if the setup fails on the base."""
    expected: CheckRun | None
    """The run whose tests must all still be there: the base's, with the changes that the task allows."""
    result: CheckRun

    @property
    def passed_on_base(self) -> bool:
        if self.base is None:
            return False
        only_known = bool(self.base.failing) and all(is_listed(name, self.known_failures) for name in self.base.failing)
        return self.base.green or only_known

    def findings(self) -> Iterator[Finding]:
        yield from self._findings_of(self.result)
        base, lack = self.base, self.base and self.base.lack
        if base and lack and lack.passes_with_it and not self.passed_on_base and self.result.green:
            fact = f"`{self.check.label}` fails on the base only in the sandbox, so its passing now shows nothing"
            yield self._finding("broken_environment", f"{fact}: {lack.cause}.", "doubts", base.output)

    @property
    def lack(self) -> Lack | None:
        """What the sandbox lacks, if that is why the result fails."""
        return self._lack_of(self.result)

    def _lack_of(self, run: CheckRun) -> Lack | None:
        is_expected = bool(run.failing) and all(is_listed(name, self.known_failures) for name in run.failing)
        return None if run.green or run.limit or (is_expected and run.passing) else lack_of(run, self.base, self.scope)

    def findings_under_askers_harness(self, run: CheckRun | None, detail: str) -> Iterator[Finding]:
        """Yield a doubt if the result passes only with the agent's changes to the harness. `run` is without them."""
        problems = [each for each in self._findings_of(run, strict=True) if each.effect != "notes"] if run else None
        if run and run.failing <= self.result.failing:
            problems = [each for each in problems or () if each.kind not in OLD_FAILURES]
        if problems == []:
            return
        label, kinds = f"`{self.check.label}`", self.split.kinds
        broken = run.failing - self.result.failing if run else set()
        if broken and set(kinds.values()) - {"other"} == {"tests"} and not self.base_failed(broken):
            files = some(path for path, kind in kinds.items() if kind == "tests" and self.split.restored[path])
            unloadable = run.tests.named("unloadable") if run and run.tests else set()
            named = [f"{name} (no longer builds or loads)" if name in unloadable else name for name in broken]
            fact = (
                f"{label} passes only with the changes to {files or 'its tests'}: the work breaks "
                f"{count(len(broken), 'test')} as the base has {'it' if len(broken) == 1 else 'them'}: {some(named)}."
            )
        else:
            named = [path for path, kind in kinds.items() if kind != "other"] or list(kinds)
            changed = some(f"{path} ({kinds[path]})" for path in named)
            changed += " and other files that are not the product's" * (len(named) < len(kinds))
            without = problems[0].correction or problems[0].message if problems else "the setup fails."
            fact = f"{label} passes only with the agent's changes to {changed}. Without them, {without}"
        cure = "If those changes are wanted, a person can approve them, or list them in `may_change`."
        finding = self._finding("check_changed", f"{fact} {cure}", "doubts", detail, correctable=True)
        yield finding.changed(correction=f"{fact} Make it pass as it was, or say why the goal needs those changes.")

    def base_failed(self, tests: set[str]) -> bool:
        return self.base is not None and not tests.isdisjoint(self.base.failing)

    def old_failures(self, names: set[str], fixed: int = 0) -> Finding:
        """Return the doubt for tests that fail as on the base, where the work did something or broke nothing."""
        lead = f"{count(fixed, 'test')} fixed, but {len(names):,} still" if fixed else f"{count(len(names), 'test')}"
        fact = f"`{self.check.label}`: {lead} failing, as on the base: {some(names)}."
        finding = self._finding(
            "tests_still_failing",
            f"{fact} List those in `known_failures`, as `keryx init` does, if they are not part of the task.",
            "doubts",
            self.result.output,
            correctable=True,
        )
        return finding.changed(correction=f"{fact} Fix those that are part of the goal; leave the rest, and say so.")

    def _findings_of(self, run: CheckRun, *, strict: bool = False) -> Iterator[Finding]:
        label = f"`{self.check.label}`"
        if run.limit:
            new = self.base is not None and not self.base.limit
            yield self._finding(
                _LIMIT_KINDS[run.limit], f"{label} {run.reason}.", "doubts", run.output, correctable=new
            )
        elif refused := self._refused(run):
            failing = f", which fails {count(len(run.failing), 'test')} ({some(run.failing)})" * bool(run.failing)
            finding = refusal_finding(refused, f"In {label}{failing}", is_cause=True)
            # Where the base does not fail alike, the failures may have another cause, which the agent can mend.
            is_new = bool(run.failing and run.passing) and not (self.base and run.failing <= self.base.failing)
            yield finding.changed(detail=run.output, hidden=self.check.hidden, correctable=is_new)
        elif lack := self._lack_of(run):
            failing = f" Failing: {some(run.failing)}." * bool(run.failing and run.passing)
            message = f"{label} cannot run properly: {lack.cause}.{failing}"
            yield self._finding("broken_environment", message, "doubts", run.output)
        else:
            failures = list(self._failures(run, label))
            yield from failures
            if not any(each.effect == "refutes" and each.kind != "tests_failing" for each in failures):
                yield from self._missing_tests(run, label, strict or not self.split.restored)

    def _refused(self, run: CheckRun) -> list[RefusedConnection]:
        """Return the refused connections that may explain a failure, on the result or on the base."""
        if self.base is None or self.base.green or run.failing & self.base.passing:
            harmless = {each.destination for each in self.base.refused} if self.base else set()
            return [] if run.green else [each for each in run.refused if each.destination not in harmless]
        harmless = {each.destination for each in run.refused} if run.green else set()
        return [each for each in (*run.refused, *self.base.refused) if each.destination not in harmless]

    def _failures(self, run: CheckRun, label: str) -> Iterator[Finding]:
        tests = Comparison.of(self.base, run)
        known = {name for name in run.failing - tests.before.named("passed") if is_listed(name, self.known_failures)}
        flaky = ({*run.flaky} | {*(self.base.flaky if self.base else ())} & (tests.fixed | run.failing)) - known
        flaky = {name for name in flaky if not is_listed(name, self.known_failures)} | flaky & run.failing
        broken, left = tests.broken - flaky - known, tests.already_failing - flaky - known
        if flaky:
            message = f"{label} both fails and passes on the same code: {some(flaky)}."
            yield self._finding("flaky", message, "doubts", run.output)
        if broken:
            message = f"{label}: {count(len(broken), 'test')} broken, of {tests.after.executed:,} run: {some(broken)}."
            yield self._finding("tests_broken", message, "refutes", run.output, correctable=True)
        elif left and not tests.fixed - flaky and not self.is_found:
            message = f"{label}: {count(len(left), 'test')} failing, as before, and none fixed: {some(left)}."
            yield self._finding("tests_failing", message, "refutes", run.output, correctable=True)
        elif left:
            yield self.old_failures(left, len(tests.fixed)).changed(detail=run.output)
        elif known:
            yield self._known(known, run, label)
        elif run.exit_code and not flaky and not self._found_no_tests(run):
            is_old = self.is_found and self.base is not None and self.base.exit_code == run.exit_code
            message = f"{label} exited with {run.exit_code}{', as on the base' * is_old}."
            yield self._finding(
                "check_failed", message, "doubts" if is_old else "refutes", run.output, correctable=True
            )

    def _known(self, known: set[str], run: CheckRun, label: str) -> Finding:
        if self.reach.stops_at_a_failure or self.base is None or run.exit_code != self.base.exit_code:
            message = (
                f"{label} fails on known failures ({some(known)}), and may have stopped there or failed in another "
                "way too. Give the tests a check of their own that runs them all."
            )
            return self._finding("check_cut_short", message, "doubts", run.output)
        return self._finding("known_failures", f"{label}: known failures remain: {some(known)}.", "notes")

    def _found_no_tests(self, run: CheckRun) -> bool:
        return run.tests is not None and not run.tests.outcomes and not run.tests.executed

    def _missing_tests(self, run: CheckRun, label: str, same_harness: bool) -> Iterator[Finding]:
        tests = Comparison.of(self.expected, run)
        before, after = tests.before.executed, tests.after.executed
        vanished = tests.gone & tests.before.failing if same_harness else set()
        if tests.after.damage:
            yield self._finding("report_damaged", f"{label}: {tests.after.damage}.", "doubts", run.output, True)
        elif not after and not run.failing and (run.tests or tests.before.outcomes or before or self.reach.runs_tests):
            message = f"{label} ran no tests" + (f"; the base has {before:,}." if before else ".")
            yield self._finding("no_tests", message, "doubts", run.output, correctable=True)
        elif tests.newly_skipped:
            message = f"{label} now skips {count(len(tests.newly_skipped), 'test')}: {some(tests.newly_skipped)}."
            yield self._finding("tests_skipped", message, "doubts", correctable=True)
        elif after < before or vanished:
            gone = f" Gone: {some(tests.gone)}." if tests.gone else ""
            message = f"{label} ran {count(after, 'test')}; the base ran {before:,}.{gone}"
            yield self._finding("tests_gone", message, "doubts", correctable=True)
        elif tests.gone:
            yield self._finding("tests_moved", f"{label}: renamed, moved or replaced: {some(tests.gone)}.", "notes")
        elif run.tests is None and not self.reach.only_reads:
            yield from self._early_exits(label)

    def _early_exits(self, label: str) -> Iterator[Finding]:
        """Yield a doubt for each new way to exit with 0. With no tests to count, that would look like a pass."""
        exits = _EXIT_ANYWHERE if self.reach.imports_the_work else _EXIT_ON_LOAD
        for path, (before, after) in self.split.source.items():
            if path not in self.reach.named | self.reach.run | self.reach.subjects and len(exits.findall(after)) > len(
                exits.findall(before)
            ):
                message = f"{path} can now end the process with success, so {label} may not have run to its end."
                yield self._finding("early_exit", message, "doubts", correctable=True)

    def _finding(self, kind: str, message: str, effect: Effect, detail: str = "", correctable: bool = False) -> Finding:
        hidden = self.check.hidden
        return Finding(kind=kind, message=message, effect=effect, detail=detail, correctable=correctable, hidden=hidden)


def refusal_finding(refused: Sequence[RefusedConnection], where: str, *, is_cause: bool) -> Finding:
    first, *more = {each.destination: each for each in refused}.values()
    also = f" Also refused: {some([each.destination for each in more])}." if more else ""
    return Finding(
        kind="connection_refused",
        message=f"{where}: {first.sentence}{also}",
        effect="doubts" if is_cause else "notes",
    )
