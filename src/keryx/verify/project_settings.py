"""Drafting a project's keryx.toml, by trying its tests in the sandbox until they run."""

import posixpath
import re
import shlex
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import tomlkit

from keryx.core.documents import parse_record
from keryx.core.errors import InvalidInput
from keryx.core.principals import Toolchain
from keryx.snapshots.capture import capture_base
from keryx.snapshots.ignore_rules import repository_root
from keryx.snapshots.records import Base, Entry
from keryx.snapshots.surroundings import with_outside_environments
from keryx.verify.checks.base import ProcessCheck
from keryx.verify.checks.command import CommandCheck
from keryx.verify.commands import BaseTrial
from keryx.verify.compare import is_listed
from keryx.verify.criteria import PROJECT_FILE, ProjectFile, fix_criteria, project_file, repository_to_work_in
from keryx.verify.harness.reach import reach_in_tree, reach_of_check
from keryx.verify.project.discovery import Found, find_checks
from keryx.verify.project.layout import Project
from keryx.verify.project.offers import OFFERS, Offer, Situation
from keryx.verify.request import VerifierResources, VerifyRequest
from keryx.verify.requirements import Requirements
from keryx.verify.verifier import Verifier

_MAX_TRIALS = 6
_MAX_KNOWN_FAILURES = 200
_SCHEMES = {5432: "postgres", 6379: "redis"}
_COMMENTS = {
    "checks": "Every task's result must pass these.",
    "setup": "Runs before the checks, with the network.",
    "services": "Started anew beside each check, and for the agent.",
    "known_failures": "These failed already. Remove a line to have that test count again.",
}


@dataclass(frozen=True)
class Draft:
    file: Path
    text: str
    added: dict[str, list[str]]
    """The keys that the file did not have, with their values."""
    trial: BaseTrial
    """The last run, with all but the known failures in effect."""
    taken: dict[str, Offer]
    left_out: dict[str, BaseTrial]
    """The offered checks that the user wanted, and that do not pass."""


def project_at(resources: VerifierResources, folder: Path) -> Project:
    """Snapshot a folder as a task that starts there would."""
    resources.home.check_workspace(folder)
    top, path = repository_to_work_in(resources.home, folder) or folder, Toolchain.of_this_process().path
    base = capture_base(resources.store, top).changed(folder="/".join(folder.relative_to(top).parts))
    return Project(resources.store, with_outside_environments(base, path), base.tree, path)


def commands_at(resources: VerifierResources, folder: Path) -> list[str]:
    """Return the visible commands of a repository's keryx.toml, or else those found, as they run from `folder`."""
    if repository_root(folder) is None or resources.home.root.is_relative_to(folder):
        return []
    project = project_at(resources, folder)
    checks = project_file(resources.store, project.base)[1].checks
    stated = [Found(each.run, "", each.folder) for each in checks if isinstance(each, CommandCheck) and not each.hidden]
    ways = (
        (posixpath.relpath(each.folder or ".", project.base.folder or "."), each.command)
        for each in stated or find_checks(project).taken
    )
    return [command if way == "." else f"cd {shlex.quote(way)} && {command}" for way, command in ways]


def draft_settings(
    resources: VerifierResources,
    folder: Path,
    checks: Sequence[str],
    tell: Callable[[str], None],
    is_wanted: Callable[[str, Offer], bool],
) -> Draft:
    """Work out what keryx.toml lacks. Keys that it has stay as they are, unless the user takes an offer.

    `tell` is given each step as it begins. `is_wanted` is asked about each offer, before anything is run.
    """
    project = project_at(resources, folder)
    has_file = (folder / PROJECT_FILE).is_file()
    found = [Found(each, "", project.base.folder) for each in checks] or find_checks(project).taken
    place = found[0].folder if found and not has_file else project.base.folder
    file = Path(project.base.workspace or "/", place, PROJECT_FILE)
    content = file.read_bytes() if file.is_file() else b""
    stated = (settings := parse_record(ProjectFile, content, str(file))).model_fields_set
    if "checks" in stated and checks:
        raise InvalidInput(f"{file} has `checks` already; edit them there")
    found = found if "checks" not in stated and found and found[0].folder == place else []
    own = (each for each in settings.within(place).checks if isinstance(each, ProcessCheck))
    reaches = [reach_of_check(resources.store, project.tree, each) for each in own]
    reaches += (reach_in_tree(resources.store, project.tree, each.command, place) for each in found)
    situation = Situation(project, place, stated, reaches)
    wanted = {name: offer for name, make in OFFERS.items() if (offer := make(situation)) and is_wanted(name, offer)}
    if "checks" not in stated and not found and not any(offer.check for offer in wanted.values()):
        raise InvalidInput(f'no tests were found in {folder}; name the command that runs them with --check "COMMAND"')
    drafter = _Drafter(resources, project, place, content.decode("utf-8-sig"), stated, tell)
    drafter.add("checks", [each.command for each in found])
    trial = drafter.until_it_runs([each.setup for each in found if each.setup])
    left_out = {}
    for name, offer in wanted.items():
        if (alone := drafter.take(name, offer)) and name in drafter.taken:
            trial = trial._replace(trials=[*trial.trials, *alone.trials])
        elif alone:
            left_out[name] = alone
    return Draft(file, drafter.text, drafter.added, trial, drafter.taken, left_out)


class _Drafter:
    def __init__(
        self,
        resources: VerifierResources,
        project: Project,
        folder: str,
        text: str,
        stated: set[str],
        tell: Callable[[str], None],
    ) -> None:
        self._resources, self._project, self._folder, self._original = resources, project, folder, text
        self._stated, self._tell = stated, tell
        self.added: dict[str, list[str]] = {}
        self.taken: dict[str, Offer] = {}

    @property
    def text(self) -> str:
        """The file's text. New keys come first, since one at the end would belong to the last table."""
        parts = []
        for key in (each for each in _COMMENTS if each in self.added):
            values = tomlkit.array().multiline(len(self.added[key]) > 1)
            values.extend(self.added[key])
            parts.append(f"# {_COMMENTS[key]}\n{tomlkit.dumps({key: values})}")
        text = "\n".join(filter(None, [*parts, self._original.replace("\r\n", "\n")]))
        for offer in self.taken.values():
            text = offer.added_to(text)
        return text.replace("\n", "\r\n") if "\r\n" in self._original else text

    def add(self, key: str, values: list[str]) -> bool:
        """Set a key that the user has not, and return whether that changes anything."""
        if key in self._stated or not values or self.added.get(key) == values:
            return False
        self.added[key] = values
        return True

    def take(self, name: str, offer: Offer) -> BaseTrial | None:
        """Add an offer. If it is a check, return its trial, and keep it only if that passes."""
        self.taken[name] = offer
        trial = self._try(only=offer.check) if offer.check else None
        if trial and (_shortfall(trial) or trial.blockers):  # it would refute every task
            del self.taken[name]
        return trial

    def until_it_runs(self, setup: list[str]) -> BaseTrial:
        trial = self._try()
        for _ in range(_MAX_TRIALS):
            if not self.add("services", self._services_for(trial)):
                break
            trial = self._try()
        if _shortfall(trial) and self.add("setup", setup):
            if _shortfall(better := self._try()) < _shortfall(trial):
                trial = better
            else:
                del self.added["setup"]
        # Where no test passes, the cause is more likely a missing dependency than that many bugs.
        failing = [
            name
            for each in trial.trials
            if each.result.passing
            for name in sorted(each.result.failing)
            if not is_listed(name, each.known_failures)
        ]
        if not trial.blockers and len(failing) <= _MAX_KNOWN_FAILURES:
            self.add("known_failures", failing)
        return trial

    def _try(self, only: str | None = None) -> BaseTrial:
        store, project = self._resources.store, self._project
        settings = Entry("100644", store.write(self.text.encode()))
        tree = store.edit(project.tree, {posixpath.join(self._folder, PROJECT_FILE): settings})
        base: Base = project.base.changed(tree=tree)
        base, criteria = fix_criteria(store, base, Requirements(), "")
        if only:
            criteria = criteria.changed(checks=tuple(each for each in criteria.checks if each.check.label == only))
        more = "".join(f", with {each}" for key in ("services", "setup") for each in self.added.get(key, ()))
        if criteria.all:
            self._tell(f"Trying {', '.join(check.label for check in criteria.all)}{more}")
        request = VerifyRequest(base, base.tree, criteria, project.path, is_the_owners=True, fresh=True)
        return Verifier(self._resources).try_base(request)

    def _services_for(self, trial: BaseTrial) -> list[str]:
        """Return the databases so far, those that the run looked for, and any user or name that PostgreSQL missed."""
        ports = {port for each in trial.trials if each.result.lack for port in each.result.lack.ports}
        services = dict.fromkeys(
            [*self.added.get("services", ()), *(_SCHEMES[each] for each in sorted(ports) if each in _SCHEMES)]
        )
        output = "\n".join(each.result.output for each in trial.trials)
        missing = dict(re.findall(r'FATAL: +(role|database) "([\w.-]+)" does not exist', output))

        def with_names(service: str) -> str:
            if not (missing and (old := re.fullmatch(r"postgres(?:://(?:(.*)@)?localhost/(.*))?", service))):
                return service
            user, database = missing.get("role", old[1]), missing.get("database", old[2])
            return f"postgres://{f'{user}@' if user else ''}localhost/{database or ''}"

        named = {each.partition(":")[0]: each for each in reversed(services)}
        return [with_names(each) for each in sorted(named.values())]


def _shortfall(trial: BaseTrial) -> tuple[int, ...]:
    """Measure how far a run is from passing, for comparison. Empty if it passes."""
    runs = [each.result for each in trial.trials]
    if not trial.failed_setup and all(run.green for run in runs):
        return ()
    return bool(trial.failed_setup), -sum(len(run.passing) for run in runs), sum(not run.green for run in runs)
