"""Knocking out each changed function, and seeing whether a test notices.

A control run of the instrumented tree shows which functions are reached, by which tests, and what they return.
The tests that the change brought go first. Only for a function that they miss are the others run: those in the same
files, and then the rest.
"""

import contextlib
import re
import shutil
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from keryx.core.files import read_untrusted, write_untrusted
from keryx.sandbox.launch import Mount
from keryx.snapshots.records import Entry
from keryx.verify.check_copies import ReadyCopy
from keryx.verify.proof.instrument import PROBES, Point, instrumented
from keryx.verify.proof.trials import (
    EVERY_TEST,
    WHOLE_CHECK,
    Runs,
    SuiteChecks,
    among,
    names_its_tests,
    newly_failing,
    ran,
)
from keryx.verify.records import FunctionOutcome
from keryx.verify.reports.selection import Selection, file_of
from keryx.verify.request import VerifierResources

_MAX_LOG_BYTES = 16 << 20
_TIMES_THE_CHECKS = 20
_DRIVES_A_BROWSER = re.compile(r"\b(playwright|cypress|karma|puppeteer|wdio)\b|--browser")


@dataclass
class KnockOutResult:
    """Whether the tests reach one function, and which of them noticed its knock-out."""

    state: FunctionOutcome = "untried"
    noticed_by: set[str] = field(default_factory=set)
    reached_by_new_tests: bool = False

    def record(self, noticed_by: set[str]) -> None:
        """Set the tests that noticed its knock-out, and the state that follows from them."""
        self.noticed_by = noticed_by
        self.state = "noticed" if noticed_by else "unnoticed"


@dataclass
class _Control:
    """A run with nothing knocked out."""

    selection: Selection
    runs: Runs
    places: dict[int, set[str]]
    """For each function that was reached, the tests or the test files that did so. An empty name stands for any."""
    values: dict[int, list[str]]


class KnockOuts:
    def __init__(self, resources: VerifierResources, points: Sequence[Point], checks_seconds: float) -> None:
        self._resources = resources
        self.outcomes = {point: KnockOutResult() for point in points}
        self.budget_seconds = max(resources.sandbox.config.limits.knock_out_seconds, _TIMES_THE_CHECKS * checks_seconds)
        self._deadline = time.monotonic() + self.budget_seconds
        self.problem = ""
        """The output of a control run that did not get to its tests."""
        self.first: tuple[Selection, Runs] | None = None
        """The selection of the change's own tests, if that works, with its control run."""

    @property
    def is_out_of_time(self) -> bool:
        return time.monotonic() > self._deadline

    def anew(self) -> "KnockOuts":
        """Return the same knock-outs with nothing tried yet."""
        return KnockOuts(self._resources, list(self.outcomes), self.budget_seconds / _TIMES_THE_CHECKS)

    def find_reached(
        self, checks: SuiteChecks, tree: str, selection: Selection = EVERY_TEST, likely: Selection = EVERY_TEST
    ) -> None:
        """Record which functions the tests reach, without knocking any out. The `likely` tests may reach them all."""
        if points := self._open():
            with self._session(checks, tree, points) as session:
                control = session.control(likely) if _is_a_small_part(likely, checks) else None
                if not (control and ran(control.runs) and all(point.number in control.places for point in points)):
                    control = session.control(selection)
                for point in points if self._works(checks, control) else ():
                    self.outcomes[point].state = "reached" if point.number in control.places else "unreached"
                    if self._is_in_a_browser(checks, point, control):
                        self.outcomes[point].state = "untried"

    def run(self, checks: SuiteChecks, tree: str, tests: set[str], files: set[str]) -> None:
        """Knock out each function not yet noticed. `tests`, which are in `files`, fail without the change."""
        if not (points := self._open()):
            return
        with self._session(checks, tree, points) as session:
            whole, can_select = None, bool(tests) and WHOLE_CHECK not in tests
            first = session.control(Selection(frozenset(tests), frozenset(files)) if can_select else EVERY_TEST)
            if first.selection and not self._runs_them(first, tests):
                first = session.control(EVERY_TEST)
            if not self._works(checks, first):
                return
            self.first = self.first or (first.selection, first.runs)
            for point in points:
                self.outcomes[point].reached_by_new_tests |= bool(tests) and point.number in first.places
                self._try(session, point, first, first.selection, tests)
            ran_all = _count(first.runs) >= _count(checks.on_result) or not first.selection
            if self._open() and not ran_all and _is_a_small_part(beside := Selection(files=frozenset(files)), checks):
                near = session.control(beside)
                for point in self._open() if ran(near.runs) else ():
                    self._try_on_old_tests(session, point, near, _reaching(point, near)[0] or beside)
            if self._open() and not ran_all and not self.is_out_of_time:
                whole = session.control(EVERY_TEST)
                for point in self._open() if self._works(checks, whole) else ():
                    self._try_on_the_rest(session, point, whole)
            self._discount_unsteady_tests(session)
        for point in self._open():
            if self._is_in_a_browser(checks, point, whole or first) and not self.is_out_of_time:
                runs = checks.on(self._instrumented(tree, [point], Path("/"), fixed=point), EVERY_TEST)
                self._record(point, newly_failing((whole or first).runs, runs))
                self.outcomes[point].reached_by_new_tests = True

    def _open(self) -> list[Point]:
        """Return the functions that no test has been seen to notice or reach, new ones first."""
        found = [point for point, outcome in self.outcomes.items() if outcome.state not in ("noticed", "reached")]
        return sorted(found, key=lambda point: point.function.before is not None)

    def _works(self, checks: SuiteChecks, control: _Control) -> bool:
        """Whether the control run got to its tests. If not, keep its output as the problem."""
        if not ran(control.runs):
            shown = (
                run.output for trial, run in zip(checks.trials, control.runs, strict=True) if not trial.check.hidden
            )
            self.problem = "\n".join(shown).strip() or self.problem or "There is no output to show."
        return ran(control.runs)

    def _runs_them(self, control: _Control, tests: set[str]) -> bool:
        """Whether the selected tests ran and passed. One may need others first, or the command may not select."""
        named = [run for run in control.runs if names_its_tests(run)]
        return tests <= {name for run in named for name in run.passing} if named else _count(control.runs) > 0

    def _try(self, session: "_Session", point: Point, control: _Control, selection: Selection, new: set[str]) -> None:
        """Try each wrong value until a test notices. For a new function it must be one of `new`, if there are any."""
        outcome = self.outcomes[point]
        if point.number not in control.places:
            outcome.state = "unreached" if outcome.state == "untried" else outcome.state
            return
        for value in point.values(control.values.get(point.number, [])):
            if self.is_out_of_time:
                outcome.state = "noticed" if outcome.noticed_by else "untried"
                return
            runs = session.knock_out(point, value, selection, control)
            self._record(point, newly_failing(_limited_to(control, selection), runs))
            if among(outcome.noticed_by, new) if new and not point.function.before else outcome.noticed_by:
                return

    def _try_on_the_rest(self, session: "_Session", point: Point, whole: _Control) -> None:
        # A cache or a shared fixture can carry a new function's result to a test that never calls it.
        selections = [*_reaching(point, whole), *[EVERY_TEST] * (point.function.before is None)]
        for selection in dict.fromkeys(selections):
            if not self.outcomes[point].noticed_by:
                self._try_on_old_tests(session, point, whole, selection)

    def _try_on_old_tests(self, session: "_Session", point: Point, control: _Control, selection: Selection) -> None:
        """Try a knock-out. A test that fails just for being picked out says nothing, of this function or of others."""
        outcome, noticed = self.outcomes[point], dict(session.selections_noticed)
        self._try(session, point, control, selection, set())
        if selection.tests and outcome.noticed_by:
            session.selections_noticed = noticed
            outcome.record(outcome.noticed_by - session.unsteady(selection, control))

    def _record(self, point: Point, failing_now: set[str]) -> None:
        outcome = self.outcomes[point]
        outcome.record(outcome.noticed_by | failing_now)

    def _discount_unsteady_tests(self, session: "_Session") -> None:
        """Forget the tests that also fail with nothing knocked out, by chance or for what ran before them."""
        for selection, control in session.selections_noticed.items():
            unsteady = session.unsteady(selection, control)
            for outcome in self.outcomes.values():
                if outcome.noticed_by & unsteady:
                    outcome.record(outcome.noticed_by - unsteady)

    def _is_in_a_browser(self, checks: SuiteChecks, point: Point, control: _Control) -> bool:
        """Whether the function may run only in a browser, where it can read no switch and write no log."""
        has_one = any(each.check.uses_browser or _DRIVES_A_BROWSER.search(each.reach.text) for each in checks.trials)
        return has_one and point.language == "javascript" and point.number not in control.places

    @contextlib.contextmanager
    def _session(self, checks: SuiteChecks, tree: str, points: Sequence[Point]) -> Iterator["_Session"]:
        with self._resources.home.scratch(self._resources.owner) as folder:
            seen_at = Path("/run/keryx/knock-outs") if self._resources.sandbox.available else folder
            shutil.copy(PROBES / "knock_out.py", folder)
            for name in ("switch", "reached"):
                (folder / name).touch()
            tree = self._instrumented(tree, points, seen_at)
            mounts = [Mount(folder, seen_at, "write")]
            with checks.suite.copies.ready(tree, "the knock-outs", mounts, EVERY_TEST) as ready:
                yield _Session(checks, ready, folder)

    def _instrumented(self, tree: str, points: Sequence[Point], folder: Path, fixed: Point | None = None) -> str:
        store, by_file = self._resources.store, defaultdict[str, list[Point]](list)
        for point in sorted(points, key=lambda point: point.number):
            by_file[point.function.path].append(point)
        files = store.entries(tree)
        texts = {path: instrumented(own[0].function.now.source, own, folder, fixed) for path, own in by_file.items()}
        return store.edit(tree, {path: Entry(files[path].mode, store.write(text)) for path, text in texts.items()})


class _Session:
    """One instrumented copy, and its switch."""

    def __init__(self, checks: SuiteChecks, ready: ReadyCopy, folder: Path) -> None:
        self._checks, self._ready, self._folder = checks, ready, folder
        self.selections_noticed: dict[Selection, _Control] = {}
        """Those under which a knock-out made something fail, each with the run that it was compared with."""

    def control(self, selection: Selection) -> _Control:
        for name in ("switch", "reached"):
            write_untrusted(self._folder, name, b"")
        control = _Control(selection, self._checks.again(self._ready, selection), {}, {})
        log = (read_untrusted(self._folder, "reached", _MAX_LOG_BYTES) or b"").decode(errors="replace")
        for number, place, value in re.findall(r"^(\d{1,9})\t(.*)\t(.{0,20000})$", log, re.MULTILINE):
            if not value:
                control.places.setdefault(int(number), set()).add(place.removeprefix(f"{self._ready.copy.seen_at}/"))
            elif value not in (values := control.values.setdefault(int(number), [])):
                values.append(value)
        return control

    def unsteady(self, selection: Selection, control: _Control) -> set[str]:
        """Return the selected tests that passed in `control`, and fail now with nothing knocked out."""
        return newly_failing(_limited_to(control, selection), self.control(selection).runs)

    def knock_out(self, point: Point, value: str, selection: Selection, control: _Control) -> Runs:
        write_untrusted(self._folder, "switch", f"{point.number} {value}".encode())
        runs = self._checks.again(self._ready, selection, control.runs)
        if not all(run.green for run in runs):
            self.selections_noticed[selection] = control
        return runs


def _reaching(point: Point, control: _Control) -> list[Selection]:
    """Return ever wider selections, of which the last has all the tests that reach a function."""
    places = control.places.get(point.number, {""})
    tests = {each for each in places if file_of(each) != each}
    files = EVERY_TEST if "" in places else Selection(files=frozenset(map(file_of, places)))
    # The report may name a test otherwise than its runner does.
    named = tests & {name.partition("[")[0] for run in control.runs for name in run.passing}
    return [Selection.of(named)] * bool(named) + [files] * (named != places)


def _is_a_small_part(selection: Selection, checks: SuiteChecks) -> bool:
    """Whether the selected files hold some of the tests, and at most a third."""
    files = [file_of(name) for run in checks.on_result for name in run.passing]
    return 0 < 3 * sum(each in selection.files for each in files) <= len(files)


def _limited_to(control: _Control, selection: Selection) -> Runs:
    """Return the control's runs, as if only the selected tests had run."""
    if selection == control.selection or not selection:
        return control.runs
    runs = []
    for run in control.runs:
        if run.tests and names_its_tests(run):
            own = set(filter(selection.has, run.passing))
            kept = {name: each for name, each in run.tests.outcomes.items() if name in own or each != "passed"}
            run = run.changed(tests=type(run.tests)(kept), exit_code=run.exit_code if own else None)
        runs.append(run)
    return runs


def _count(runs: Runs) -> int:
    return sum(run.tests.passed for run in runs if run.tests)
