"""Installing a project's dependencies for its checks, and keeping the result for the next run.

An install sees the base's files and the agent's lists of dependencies, but none of the agent's code or settings. What
it makes is kept under a hash of all that it saw, and checks borrow it as they would the user's own environment.
"""

import contextlib
import fcntl
import hashlib
import json
import os
import posixpath
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from keryx import __version__
from keryx.core.files import has_plain_parents, matcher, remove_tree
from keryx.core.records import Record
from keryx.sandbox.caches import CACHES
from keryx.sandbox.network.host import DEFAULT_INDEXES
from keryx.snapshots.records import Change, Entry
from keryx.snapshots.working_copy import KEPT_PATHS, CopyMode, WorkingCopy
from keryx.verify.checks.base import ProcessCheck
from keryx.verify.findings import Finding, some
from keryx.verify.harness.kinds import kind_by_name
from keryx.verify.harness.manifests import restore_settings
from keryx.verify.harness.reach import CheckReach
from keryx.verify.project.hooks import hooks_config
from keryx.verify.project.layout import Project
from keryx.verify.project.steps import Steps, lists_dependencies
from keryx.verify.project.tampering import added_packages, altered_runners, importable_names, switch_off_new_hooks
from keryx.verify.request import VerifierResources, VerifyRequest
from keryx.verify.run import CheckRun, Executor

MAX_KEPT = 8
_EFFECTS = "effects.json"
_MADE_BY_INSTALLS = ("node_modules", ".venv", ".tox")
_FOR_PACKAGE_TOOLS = re.compile(r"(?i)(pip|uv|poetry|pdm|p?npm|yarn|corepack|node_auth|cargo)_.*|GO[A-Z]+")
_NO_SCRIPTS = {"npm_config_ignore_scripts": "true", "YARN_ENABLE_SCRIPTS": "false", "YARN_IGNORE_SCRIPTS": "true"}
_ALWAYS = {"PYTHONDONTWRITEBYTECODE": "1", "YARN_ENABLE_IMMUTABLE_INSTALLS": "false", "UV_LINK_MODE": "copy"}
_DOWNLOAD = re.compile(r"git[+:][\w+:]*//(?:[^\s/@]+@)?([\w.-]+)|https?://([\w.-]+)\S{0,500}?\.(?:tgz|whl|zip|tar\.gz)")


class InstallEffects(Record):
    """How the environment with the agent's dependencies differs from the base's."""

    added: tuple[str, ...] = ()
    """The Python packages that only it has."""
    altered: tuple[str, ...] = ()
    switched_off: tuple[str, ...] = ()


@dataclass(frozen=True)
class Installed:
    folder: Path | None = None
    """None if the user's own environment serves."""
    failed: tuple[str, CheckRun] | None = None


class Installs(contextlib.ExitStack):
    """The environments and builds for the trees of one verdict. They are not removed while this is open."""

    def __init__(
        self,
        resources: VerifierResources,
        request: VerifyRequest,
        changes: Sequence[Change],
        reaches: Sequence[CheckReach],
        environment: str,
    ) -> None:
        super().__init__()
        self._resources, self._request, self._environment = resources, request, environment
        self._project = Project(resources.store, request.base, request.base.tree, request.path)
        self._programs = {program for reach in reaches for program in reach.programs}
        self._notes: list[Finding] = []
        # Without the sandbox it would write to the user's environment, and a recorded base cannot be run again.
        is_possible = resources.sandbox.available and not request.outside_state
        checks = [each for each in request.criteria.all if isinstance(each, ProcessCheck)]
        self._changes = changes if is_possible and any(not each.only_reads for each in reaches) else ()
        text = "\n".join(reach.text for reach in reaches) if is_possible else ""
        folder, changed = checks[0].folder if checks else "", [each.path for each in self._changes]
        with_hooks = (check.folder for check, reach in zip(checks, reaches, strict=True) if reach.runs_hooks)
        hooks = next(with_hooks, None) if is_possible else None
        self._hooks_config = None if hooks is None else hooks_config(self._project, hooks)
        self._steps = Steps(self._project, request.criteria, folder, text, list(self._manifests), changed, hooks)
        self._has_builds = True
        self._made: dict[str, Installed] = {}

    @property
    def builds(self) -> Sequence[str]:
        return self._steps.builds if self._has_builds else ()

    @property
    def variables(self) -> dict[str, str]:
        """The variables for the checks and the setup."""
        return self._steps.variables | self._resources.check_env | self._request.criteria.env

    def identity(self, tree: str) -> list[object]:
        """Return what a cached run on this tree depends on."""
        return [str(self.for_tree(tree).folder), self.builds, str(self.variables)]

    def for_tree(self, tree: str) -> Installed:
        return self._of_base if tree == self._request.base.tree else self._of_result

    def is_built_into(self, lent: str) -> bool:
        """Whether a build is meant to write to this borrowed folder."""
        return lent == self._project.venv(self._steps.folder) and any("pip install" in each for each in self.builds)

    def give_up_builds(self, command: str, run: CheckRun) -> None:
        """Go on with the user's own build, because neither the base nor the result builds here."""
        self._has_builds = False
        self._note_failure(command, run)

    @property
    def has_stale_builds(self) -> bool:
        return not self._has_builds

    @property
    def effects(self) -> InstallEffects:
        folder = self._of_result.folder
        return InstallEffects.model_validate_json((folder / _EFFECTS).read_bytes()) if folder else InstallEffects()

    def findings(self) -> Iterator[Finding]:
        yield from self._notes
        if self._of_result.folder and (commands := self._steps.installs(self._target)):
            why = (
                f"since {some(self._manifests)} changed" if self._manifests else "to give the checks their environment"
            )
            yield Finding(
                kind="installed", message=f"Ran {some(f'`{each}`' for each in commands)} first, {why}.", effect="notes"
            )
        effects, hosts = self.effects, self._new_hosts() if self._of_result.folder else ()
        if effects.switched_off:
            message = (
                f"New dependencies may not load themselves into the tests. Left out: {some(effects.switched_off)}."
            )
            yield Finding(kind="hooks_switched_off", message=message, effect="notes")
        if effects.altered and not self._may_alter:
            yield self.doubt(f"alter what runs the tests, or what they import: {some(effects.altered)}")
        if hosts and not self._may_alter:
            yield self.doubt(f"are downloaded from {some(hosts)}, which the base does not use")
        config, may_change = self._hooks_config, matcher(self._request.criteria.may_change)
        if config and any(each.path == config for each in self._changes) and not may_change(config):
            fact = f"The change to {config} alters the hooks that judge this work and all later work."
            yield Finding(
                kind="check_changed",
                message=f"{fact} If that is wanted, accept the result or list the file in `may_change`.",
                correction=f"{fact} Take it back, or say in your report why the goal needs it.",
                effect="doubts",
                correctable=True,
            )

    def doubt(self, what: str) -> Finding:
        """Return the finding that the agent's dependencies do `what`, which the asker has to allow."""
        fact = f"The dependencies in {some(self._manifests)} {what}."
        return Finding(
            kind="environment_altered",
            message=f"{fact} If that is wanted, accept the result or list those files in `may_change`.",
            correction=f"{fact} Do without that, or say in your report why the goal needs it.",
            effect="doubts",
            correctable=True,
        )

    @cached_property
    def _may_alter(self) -> bool:
        return all(map(matcher(self._request.criteria.may_change), self._manifests))

    @cached_property
    def _manifests(self) -> dict[str, Entry | None]:
        """The changed manifests and lock files, with the base's settings in place of any that may not change."""
        store, may_change, found = self._resources.store, matcher(self._request.criteria.may_change), {}
        listing = (each for each in self._changes if lists_dependencies(each.path) or each.path == self._hooks_config)
        for path, old, new in listing:
            if new and not new.is_link and not may_change(path):
                restored = restore_settings(path, store.read(old.oid) if old else b"", store.read(new.oid))
                new = new if restored is None else Entry(new.mode, store.write(restored)) if restored else old
            edited = replace(self._project, tree=store.edit(self._project.tree, {path: new}))
            is_same = new == old or (
                path.endswith((".toml", ".json")) and edited.value(path) == self._project.value(path)
            )
            if not is_same and not (new and new.is_link):
                found[path] = new
        return found

    @cached_property
    def _target(self) -> Project:
        """The tree that the result's dependencies are installed from. New files are blank, for a build to find."""
        store = self._resources.store
        added = [each.path for each in self._changes if each.old is None and not kind_by_name(each.path)]
        blank = dict.fromkeys(
            (each for each in added if not lists_dependencies(each)), Entry("100644", store.write(b""))
        )
        edits: dict[str, Entry | None] = {**blank, **self._manifests} if self._manifests else {}
        return replace(self._project, tree=store.edit(self._project.tree, edits))

    # Not cached properties: before Python 3.12 those share a lock, for which other verdicts would wait.
    @property
    def _of_base(self) -> Installed:
        if "base" not in self._made:
            self._made["base"] = self._install_base()
        return self._made["base"]

    @property
    def _of_result(self) -> Installed:
        if self._of_base == Installed() or not self._manifests:
            return self._of_base
        if "result" not in self._made:  # to mend the base's manifest may have been the goal
            start = self._of_base.folder or self._kept(self._project.tree, [], None).folder
            self._made["result"] = self._kept(self._target.tree, self._steps.installs(self._target), start)
        return self._made["result"]

    def _install_base(self) -> Installed:
        commands = self._steps.installs(self._project)
        if not commands and not (self._manifests and self._steps.installs(self._target)):
            return Installed()
        installed = self._kept(self._project.tree, commands, None)
        if installed.failed and not self._steps.lacks_environment:
            self._note_failure(*installed.failed)
            return Installed()
        return installed

    def _note_failure(self, command: str, run: CheckRun) -> None:
        message = f"`{command}` fails on the base too, so the checks ran on what the workspace has installed and built."
        self._notes.append(Finding(kind="install_failed", message=message, effect="notes", detail=run.output))

    def _new_hosts(self) -> set[str]:
        def hosts(project: Project, paths: Sequence[str]) -> set[str]:
            texts = (project.store.read(project.files[each].oid) for each in paths if each in project.files)
            return {git or web for text in texts for git, web in _DOWNLOAD.findall(text.decode(errors="replace"))}

        known = hosts(self._project, list(filter(lists_dependencies, self._project.files)))
        return hosts(self._target, list(self._manifests)) - known - set(DEFAULT_INDEXES)

    def _kept(self, tree: str, commands: Sequence[str], start: Path | None) -> Installed:
        """Return the kept install of this tree, making it if there is none. `start` is the base's, for a result."""
        base, sandbox = self._request.base, self._resources.sandbox
        identity: list[object] = [__version__, base.workspace, base.environment, base.shared, base.caches, tree]
        identity += [self._environment, commands, str(start), sandbox.fingerprint, sandbox.has_overlays]
        identity += [sorted(self._programs), str(self.variables), bool(start) and self._may_alter]
        folder = self._resources.home.folder("environments") / hashlib.sha256(json.dumps(identity).encode()).hexdigest()
        while not self._hold(folder):
            with self._resources.home.scratch(self._resources.owner) as scratch:
                if failed := self._install(tree, commands, start, scratch):
                    return Installed(failed=failed)
                with contextlib.suppress(OSError) if folder.exists() else contextlib.nullcontext():
                    (scratch / "kept").rename(folder)  # unless another verdict was quicker
        remove_unused(folder.parent, keep=MAX_KEPT)
        return Installed(folder)

    def _hold(self, folder: Path) -> bool:
        """Mark a kept install as in use, and return whether it is there."""
        try:
            descriptor = os.open(folder, os.O_RDONLY)
            self.callback(os.close, descriptor)
            fcntl.flock(descriptor, fcntl.LOCK_SH)
            os.utime(folder)
        except FileNotFoundError:
            return False
        return True

    def _install(
        self, tree: str, commands: Sequence[str], start: Path | None, scratch: Path
    ) -> tuple[str, CheckRun] | None:
        """Run the commands in a copy of `tree`, and move what they made to `scratch`/kept. Return one that failed."""
        resources, base = self._resources, self._request.base.changed(services=())
        if start:  # packages that the agent chose may run, with the network
            base = base.changed(
                environment=tuple(each for each in base.environment if each not in base.shared),
                withheld=base.withheld + base.shared,
            )
        manifests = filter(lists_dependencies, resources.store.entries(tree))
        places = {posixpath.join(posixpath.dirname(each), name) for each in manifests for name in _MADE_BY_INSTALLS}
        places |= {each for each in base.environment if (base.source_of(each) / "pyvenv.cfg").exists()}
        mode = CopyMode(True, resources.sandbox.has_overlays, installed=start, installs_into=tuple(places))
        (copy := WorkingCopy(resources.store, scratch, base, mode)).fill(tree)
        passed = {
            name: value
            for name, value in resources.check_env.items()
            if not start or _FOR_PACKAGE_TOOLS.fullmatch(name)
        }
        variables = self._steps.variables | passed | self._request.criteria.env | _ALWAYS
        executor = Executor(resources, self._request, copy, variables | (_NO_SCRIPTS if start else {}))
        for command in commands:
            if not (run := executor.run_setup(command)).green:
                return command, run
        kept = scratch / "kept"
        made = sorted(
            each for each in places if has_plain_parents(copy.folder, f"{each}/file") and (copy.folder / each).is_dir()
        )
        moves = {kept / "project" / each: copy.folder / each for each in made}
        moves |= {
            kept / "caches" / name: copy.cache_layer(name) for name in base.caches if CACHES[name].holds_dependencies
        }
        (kept / "project").mkdir(parents=True)
        for target, source in moves.items():
            if source.is_dir() and any(source.iterdir()):
                target.parent.mkdir(parents=True, exist_ok=True)
                source.rename(target)
        (kept / KEPT_PATHS).write_text(json.dumps([each for each in made if (kept / "project" / each).exists()]))
        effects = self._effects_of(start / "project", kept / "project") if start else InstallEffects()
        (kept / _EFFECTS).write_text(effects.model_dump_json())
        return None

    def _effects_of(self, before: Path, after: Path) -> InstallEffects:
        switched_off = [] if self._may_alter else switch_off_new_hooks(before, after)
        product = [each for each in self._project.files if each.endswith(".py") and not kind_by_name(each)]
        altered = altered_runners(before, after, self._programs, importable_names(product))
        return InstallEffects(added=added_packages(before, after), altered=altered, switched_off=switched_off)


def remove_unused(environments: Path, *, keep: int) -> None:
    """Remove the kept installs that no verdict is using, apart from the `keep` that were used last."""
    with contextlib.suppress(FileNotFoundError):  # another verdict is doing the same
        for folder in sorted(environments.iterdir(), key=lambda each: -each.stat().st_mtime)[keep:]:
            descriptor = os.open(folder, os.O_RDONLY)
            with contextlib.suppress(BlockingIOError), contextlib.ExitStack() as stack:
                stack.callback(os.close, descriptor)
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                remove_tree(folder if folder.suffix else folder.rename(folder.with_suffix(f".{os.urandom(4).hex()}")))
