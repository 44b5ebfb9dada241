"""Gathering the checks from the hub, the task, the project and the goal, once, before any work."""

import contextlib
import posixpath
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Self

from keryx.core.documents import MAX_DOCUMENT_BYTES, ODD_SPACES, name_of, parse_record, validate
from keryx.core.errors import InvalidInput
from keryx.core.files import globs_within, matcher, read_untrusted
from keryx.core.home import Home
from keryx.core.records import Line, Lines
from keryx.sandbox.caches import caches_for
from keryx.sandbox.services import Services
from keryx.snapshots.capture import ignored_matching, with_files
from keryx.snapshots.history import with_history
from keryx.snapshots.ignore_rules import literal
from keryx.snapshots.ignored_files import with_shared
from keryx.snapshots.records import Base
from keryx.snapshots.store import EMPTY_TREE, SnapshotStore
from keryx.snapshots.surroundings import folders_with, repository_above
from keryx.verify.checks.base import ProcessCheck
from keryx.verify.checks.command import CommandCheck
from keryx.verify.checks.registry import AnyCheck
from keryx.verify.findings import Finding
from keryx.verify.project.discovery import Discovery, find_checks
from keryx.verify.project.layout import Project
from keryx.verify.requirements import Criteria, FixedCheck, NamedChecks, Origin, Require, Requirements, in_folder

PROJECT_FILE = "keryx.toml"
_HEADING = re.compile(r" {0,3}(#{1,6})[ \t]+(.*)")
_BULLET = re.compile(r"\s*(?:(?:[-*+•]|\d{1,3}[.)])\s+(?:\[[ xX]\]\s+)?|(?=[Cc]heck:))(\S.*)")
_QUOTED_OR_ODD_SPACE = re.compile(rf"""\\.|'[^']*'|"(?:\\.|[^"\\])*"|#[^\n]*|<<.*|([{ODD_SPACES}])""", re.DOTALL)


class ProjectFile(Requirements):
    share: Lines = ()
    """Ignored files and folders that Keryx would withhold, such as `.env`, to lend to agents and checks."""
    examiner: Line | None = None
    """A runner that writes hidden tests from each task's goal. `default` is the task's own."""
    services: Services = ()
    """Programs to start beside the checks and the agent: `postgres`, `redis`, a URL of either, or a table."""

    def within(self, folder: str) -> Self:
        moved = (
            each.changed(
                name=each.label,
                run=in_folder(folder, each.run),
                ready=each.ready and in_folder(folder, each.ready),
                prepare=each.prepare and in_folder(folder, each.prepare),
            )
            for each in self.services
        )
        return super().within(folder).changed(share=globs_within(folder, self.share), services=tuple(moved))

    def with_demands_of(self, other: Self) -> Self:
        """Add another version's checks, with what they need and hide."""
        joined = {
            name: (*getattr(self, name), *(each for each in getattr(other, name) if each not in getattr(self, name)))
            for name in ("checks", "setup", "hidden_files")
        }
        if not joined["checks"]:  # or a file that names none would seem to ask for none
            del joined["checks"]
        return self.changed(
            **joined,
            env=other.env | self.env,
            network=self.network or other.network,
            services=self.services or other.services,
            require="proof" if other.require == "proof" else self.require,
        )


def fix_criteria(
    store: SnapshotStore,
    base: Base,
    task: Requirements,
    goal: str,
    named: Mapping[str, NamedChecks] = {},
    hubs: Require | None = None,
    path: str | None = None,
    commit: str | None = "HEAD",
    also: ProjectFile | None = None,
) -> tuple[Base, Criteria]:
    """Return the base without the hidden files, as the agent may see it, and the criteria.

    `named` and `hubs` are the checks and the `require` of the hub's config. Given the submitter's `path`, a task
    without a check gets the project's own tests. `commit` is the one whose history the base gets, if any.
    `also` is another version of the project's file, whose checks count too.
    """
    project_path, project = project_file(store, base)
    project = project.with_demands_of(also) if also else project
    task = task.within(base.folder)
    parts: list[Requirements] = [*named.values(), project, task]
    bullets = acceptance_bullets(goal)
    commands = goal_commands(goal)
    sources: dict[Origin, tuple[AnyCheck, ...]] = {
        "hub": tuple(check for each in named.values() for check in each.checks),
        "task": task.checks,
        "project": project.checks,
        "goal": validate(Requirements, {"checks": commands}, "the goal's `check:` bullets").within(base.folder).checks,
    }
    is_settled = any(sources.values()) or "checks" in project.model_fields_set
    found = Discovery() if is_settled or path is None else find_checks(Project(store, base, base.tree, path))
    sources["found"] = tuple(CommandCheck(run=each.command, folder=each.folder) for each in found.taken)
    checks = _fixed(sources, network=any(part.network for part in parts))
    globs = tuple(glob for part in parts for glob in part.hidden_files)
    base = with_shared(base, project.share)
    hidden_file = project_path if any(check.hidden for check in project.checks) else None
    base, hidden_tree = _withhold(store, base, globs, hidden_file)
    caches = caches_for(store.entries(base.tree), hides_files=hidden_tree is not None)
    base = base.changed(caches=caches, services=project.services)
    base = with_history(store, base, hidden_tree, globs, project.share, commit) if commit else base
    if globs and not any(fixed.check.hidden and fixed.check.shell_command for fixed in checks):
        # Hidden files with no check of their own are for the visible commands, run a second time.
        visible = [fixed for fixed in checks if fixed.check.shell_command]
        checks += [fixed.changed(check=fixed.check.changed(hidden=True)) for fixed in visible]
    may_change = tuple(glob for part in parts for glob in part.may_change)
    _refuse_bad_globs(may_change)
    for command in (command for part in parts for command in part.setup):
        _refuse_odd_spaces(command)
    configured = [*(each.require for each in named.values()), hubs]
    stated = next(filter(None, [task.require, project.require, *configured]), "proof")
    return base, Criteria(
        goal=goal,
        checks=tuple(checks),
        require="proof" if "proof" in configured else stated,
        hub_requires_proof="proof" in configured,
        bullets=tuple(bullet for bullet in bullets if _command_of(bullet) is None),
        setup=tuple(dict.fromkeys(command for part in parts for command in part.setup)),
        may_change=may_change,
        known_failures=tuple(name for part in parts for name in part.known_failures),
        env={name: value for part in parts for name, value in part.env.items()},
        hidden_tree=hidden_tree,
        notes=(
            *(f"No check was given, so Keryx took `{each.command}` from {each.source}." for each in found.taken),
            *(f"It left out `{each}`, since what that needs is not installed." for each in found.left.values()),
            *(f"{each} does not parse, so any tests that it names were not found." for each in found.unreadable),
        ),
        not_run=dict(found.left),
        hides_only_the_askers=not any(map(_hides_something, [*named.values(), project])),
        named={}
        if _could_weaken(task, sources["goal"], sources["hub"] + project.checks)
        else {name: each.digest for name, each in named.items()},
    )


def _hides_something(part: Requirements) -> bool:
    return bool(part.hidden_files) or any(check.hidden for check in part.checks)


def step_criteria(mission: Criteria, step: Requirements, goal: str, folder: str, *, network: bool) -> Criteria:
    """Return a step's criteria: the mission's settings, and only its own checks. The project's judge the whole."""
    bullets = acceptance_bullets(goal)
    commands = goal_commands(goal)
    step = step.within(folder)
    in_goal: tuple[AnyCheck, ...] = ()
    if commands:
        in_goal = validate(Requirements, {"checks": commands}, "the goal's `check:` bullets").within(folder).checks
    sources: dict[Origin, tuple[AnyCheck, ...]] = {"task": step.checks, "goal": in_goal}
    checks = _fixed(sources, network=network or step.network)
    _refuse_bad_globs(step.may_change)
    for command in step.setup:
        _refuse_odd_spaces(command)
    return Criteria(
        goal=goal,
        checks=tuple(checks),
        require="proof" if mission.hub_requires_proof else step.require or mission.require,
        hub_requires_proof=mission.hub_requires_proof,
        bullets=tuple(bullet for bullet in bullets if _command_of(bullet) is None),
        setup=tuple(dict.fromkeys(mission.setup + step.setup)),
        may_change=mission.may_change + step.may_change,
        known_failures=mission.known_failures + step.known_failures,
        env=mission.env | step.env,
        hidden_tree=mission.hidden_tree if any(fixed.check.hidden for fixed in checks) else None,
    )


def _fixed(sources: Mapping[Origin, tuple[AnyCheck, ...]], *, network: bool) -> list[FixedCheck]:
    checks: list[FixedCheck] = []
    for origin, listed in sources.items():
        for check in listed:
            check.require_well_formed()
            _refuse_odd_spaces(check.shell_command or "", is_hidden=check.hidden)
            if isinstance(check, ProcessCheck) and network:
                check = check.changed(network=True)
            if all(check != earlier.check for earlier in checks):
                checks.append(FixedCheck(check=check, origin=origin))
    return checks


def _refuse_odd_spaces(command: str, *, is_hidden: bool = False) -> None:
    """Raise if a space that a shell does not split at stands outside quotes, comments and here-documents."""
    for match in _QUOTED_OR_ODD_SPACE.finditer(command):
        if match[1]:
            which = "a hidden check" if is_hidden else f"the command {command[: match.start()][-60:]!r}..."
            raise InvalidInput(f"{which} has {name_of(match[1])} between words; type an ordinary space, or quote it")


def _refuse_bad_globs(globs: tuple[str, ...]) -> None:
    matcher(globs)("x")


def _could_weaken(task: Requirements, in_goal: tuple[AnyCheck, ...], trusted: tuple[AnyCheck, ...]) -> bool:
    """Whether the task's own settings or commands could weaken the hub's checks.

    Even one more command could: a new test that it names joins the harness, and can patch what the others test.
    """
    settings = [getattr(task, name) for name in Requirements.model_fields if name not in ("checks", "require")]
    return any(settings) or any(isinstance(each, ProcessCheck) for each in task.checks + in_goal if each not in trusted)


def project_file(store: SnapshotStore, base: Base) -> tuple[str | None, ProjectFile]:
    """Return the path and the content of the keryx.toml in the task's folder, or else of the nearest one above."""
    for folder in base.folders_up:
        entry = store.entries(base.tree).get(path := posixpath.join(folder, PROJECT_FILE))
        if entry is None and path in base.withheld:
            entry = store.entries(with_files(store, base, EMPTY_TREE, [path])).get(path)
        if entry:
            return path, parse_record(ProjectFile, store.read(entry.oid), path).within(folder)
    return None, ProjectFile()


def repository_to_work_in(home: Home, folder: Path) -> Path | None:
    """Return the top of the repository above a folder, unless the task must keep to that folder.

    It must if the repository holds a home, or if another keryx.toml than its own hides something that would show.
    """
    if (top := repository_above(folder)) is None or any(each.is_relative_to(top) for each in (home.root, Path.home())):
        return None
    own = next((each for each in (folder, *folder.parents) if (each / PROJECT_FILE).is_file()), None)
    for other in folders_with(top, PROJECT_FILE):
        with contextlib.suppress(InvalidInput):
            content = read_untrusted(other, PROJECT_FILE, MAX_DOCUMENT_BYTES) or b""
            if other != own and _hides_something(parse_record(ProjectFile, content, PROJECT_FILE)):
                return None
    return top


def hidden_by_another_project(store: SnapshotStore, base: Base) -> Path | None:
    """Return a folder above or below the workspace whose keryx.toml hides what this workspace would show."""
    if base.workspace is None:
        return None
    workspace, paths = Path(base.workspace), [*store.entries(base.tree), *base.withheld]
    own = project_file(store, base)[0]
    below = [(workspace / path).parent for path in paths if path.endswith(f"/{PROJECT_FILE}") and path != own]
    for folder in (*workspace.parents, *below):
        content = (
            read_untrusted(folder, PROJECT_FILE, MAX_DOCUMENT_BYTES) if (folder / PROJECT_FILE).is_file() else None
        )
        with contextlib.suppress(InvalidInput):  # no task could run there either
            project = parse_record(ProjectFile, content or b"", PROJECT_FILE)
            if folder in below and _hides_something(project):
                return folder
            if folder not in below and project.hidden_files:
                is_hidden, place = matcher(project.hidden_files), workspace.relative_to(folder)
                if any(is_hidden(f"{place}/{path}") for path in paths):
                    return folder
    return None


def _withhold(
    store: SnapshotStore, base: Base, globs: tuple[str, ...], hidden_file: str | None
) -> tuple[Base, str | None]:
    """Return the base without the hidden files, and a tree that holds them."""
    if not globs and not hidden_file:
        return base, None
    files, ignored = store.entries(base.tree), ignored_matching(base, globs)
    for glob in globs:
        if not any(map(matcher([glob]), [*files, *ignored])):
            raise InvalidInput(f"`hidden_files`: nothing in the workspace matches {glob}")
    is_hidden = matcher([*globs, *([literal(hidden_file)] if hidden_file else [])])
    hidden = {path: entry for path, entry in files.items() if is_hidden(path)}
    lent = [path for path in base.environment if not is_hidden(path)]
    # A build folder may hold a copy of a hidden test.
    names = {path.rpartition("/")[2] for path in [*hidden, *ignored]} - {"__init__.py", "conftest.py", PROJECT_FILE}
    copies = ignored_matching(base, sorted(names))
    lent = [path for path in lent if not any(f"{each}/".startswith(f"{path}/") for each in ignored + copies)]
    visible = base.changed(tree=store.edit(base.tree, dict.fromkeys(hidden)), environment=tuple(lent))
    return visible, with_files(store, base, store.edit(EMPTY_TREE, hidden), ignored)


def with_bullets_of(reply: str, criteria: Criteria) -> Criteria:
    """Add a reply's acceptance bullets to the criteria. The checks are fixed, so new ones stay unchecked bullets."""
    fixed = {check.shell_command for check in criteria.all if check.shell_command}
    added = [bullet for bullet in acceptance_bullets(reply) if _command_of(bullet) not in fixed]
    return criteria.changed(bullets=tuple(dict.fromkeys([*criteria.bullets, *added])))


def acceptance_bullets(goal: str) -> list[str]:
    return _acceptance_section(goal)[0]


def goal_commands(goal: str) -> list[str]:
    """Return the commands of the goal's `check:` bullets."""
    return [command for bullet in acceptance_bullets(goal) if (command := _command_of(bullet)) is not None]


def has_acceptance_prose(goal: str) -> bool:
    return _acceptance_section(goal)[1]


def _acceptance_section(goal: str) -> tuple[list[str], bool]:
    """Return the bullets under the goal's `## Acceptance`, and whether there is other text."""
    bullets: list[str] = []
    has_prose, indent = False, None
    for line in _under_acceptance(goal):
        depth = len(line) - len(line.lstrip())
        if bullet := _BULLET.match(line):
            bullets.append(bullet[1].strip())
            indent = depth
        elif indent is not None and depth > indent and line.strip():
            bullets[-1] += f" {line.strip()}"
        else:
            has_prose, indent = has_prose or bool(line.strip()), None
    return bullets, has_prose


def _under_acceptance(goal: str) -> Iterator[str]:
    """Yield the lines under the goal's `## Acceptance`, except those in code fences."""
    level, fenced = 0, False
    for line in goal.removeprefix("\ufeff").splitlines():
        if line.lstrip().startswith(("```", "~~~")):
            fenced = not fenced
        elif fenced:
            continue
        elif heading := _HEADING.match(line):
            if heading[2].strip(" \t#:*").lower() in ("acceptance", "acceptance criteria"):
                level = len(heading[1])
            elif len(heading[1]) <= level:
                level = 0
        elif level:
            yield line


def has_stray_checks(goal: str) -> bool:
    """Whether a `check:` bullet stands outside the acceptance section."""
    everywhere = [bullet[1] for line in goal.splitlines() if (bullet := _BULLET.match(line))]
    return sum(map(_is_check, everywhere)) > sum(map(_is_check, acceptance_bullets(goal)))


def _is_check(bullet: str) -> bool:
    return bullet.lower().startswith("check:")


def _command_of(bullet: str) -> str | None:
    if not _is_check(bullet):
        return None
    command = bullet[len("check:") :].strip()
    quoted = re.match(r"`([^`]*)`", command)
    return quoted[1] if quoted else command


def no_check() -> Finding:
    message = (
        'No check can show that the goal was met. Add one with --check "COMMAND", a `checks` list in '
        "keryx.toml, or a bullet `- check: COMMAND` under `## Acceptance` in the goal."
    )
    return Finding(kind="no_check", message=message, effect="doubts")


def opening_notes(criteria: Criteria) -> tuple[Finding, ...]:
    """Return what the asker should know before the work begins: which checks were found, or that there is none."""
    if criteria.asks_a_question:
        return ()
    notes = tuple(Finding(kind="checks_found", message=each, effect="notes") for each in criteria.notes)
    message = "No check can show that the goal is met, so the verdict cannot be `verified`. Add one with --check."
    lack = Finding(kind="no_check", message=message, effect="notes")
    return (*notes, lack) if all(check.is_guard for check in criteria.all) else notes
