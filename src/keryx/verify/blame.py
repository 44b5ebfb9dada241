"""Telling a failure that the sandbox caused from one that the project's code did.

The evidence is what the run tried to reach, how the base does once it has what was kept from it, and whether the base
fails just the same with all its code broken. What a run printed only supplies the names to look up.
"""

import contextlib
import itertools
import os
import re
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from keryx.core.files import has_plain_parents
from keryx.sandbox.bubblewrap import remove_mount_point
from keryx.sandbox.launch import Mount
from keryx.sandbox.network.host import listening, package_settings
from keryx.sandbox.services import USUAL_PORTS
from keryx.sandbox.toolchains import is_system
from keryx.shell.programs import PROGRAMS, known
from keryx.snapshots.history import why_no_history
from keryx.snapshots.records import Entry
from keryx.verify.checks.base import ProcessCheck
from keryx.verify.findings import some
from keryx.verify.harness.kinds import is_test_file, kind_by_name, steers_a_runner
from keryx.verify.harness.manifests import is_manifest
from keryx.verify.harness.reach import CheckReach
from keryx.verify.reports.selection import Selection, file_of
from keryx.verify.run import CheckRun, Executor, Lack
from keryx.verify.syntax.mentions import Mentions, is_code, tokens_of

_MISSING_PROGRAM = re.compile(r"([\w.+-]{1,80}): (?:command )?not found|make: ([\w.+-]{1,80}): No such file")
_MISSING_MODULE = re.compile(r"(?:No module named '?|Cannot find (?:module|package) ')([\w@][\w/-]{0,80})")
_OFFLINE = re.compile(
    r"Temporary failure in name resolution|Network is unreachable|Could not resolve host|EAI_AGAIN|"
    r"dial (?:tcp|udp)\b.{0,200}(?:lookup|unreachable)"
)
_MISSING_VARIABLE = re.compile(
    r"environ.{0,600}?KeyError: '([A-Z][A-Z0-9_]+)'|([A-Z][A-Z0-9_]+): unbound variable", re.DOTALL
)
_OUTSIDE = re.compile(
    r"(?:No such file or directory[:,](?: open)? '(\.\./[^']+)'|(\.\./\S+): No such file)", re.IGNORECASE
)
_HOST = re.compile(r"^(?:bwrap|keryx): .*|No space left on device|bad interpreter.*|cannot execute: required.*", re.M)
_PATH = re.compile(r"(?<![\w:/.])(?:\.\./|/)[\w.@+-]+(?:/[\w.@+-]+)*")
_SOCKET = re.compile(r"\.s\.PGSQL\.(\d{4,5})")
_OF_THE_SHELL = re.compile(r"_|(OLD)?PWD|SHLVL|KERYX_\w+|PYTEST_\w+|VIRTUAL_ENV\w*|DISPLAY")
_NOT_FILES = tuple(map(Path, ("/proc", "/dev", "/sys", "/run", "/var/run", "/tmp")))
_MAX_TRIED, _MAX_ENTRIES = 20, 5_000
NEEDS_NETWORK = "install what it fetches in `setup`, or set `network: true` to grant that"


@dataclass(frozen=True)
class Scope:
    """What the agent may be expected to supply, and what the project expects of its machine."""

    is_the_agents: Callable[[str], bool]
    """Whether a name is part of the project or of the goal."""
    is_declared: Callable[[str], bool]
    """Whether the project lists it as a dependency."""
    manifest_changed: bool


def lack_of(result: CheckRun, base: CheckRun | None, scope: Scope) -> Lack | None:
    """Return what the sandbox lacks, if that is why `result` failed."""
    before, broke_something = base.output if base else "", base is not None and bool(result.failing & base.passing)
    if fault := _HOST.search(result.output):
        return Lack(cause=fault[0], is_certain=True) if not result.tests or fault[0] in before else None
    program = _MISSING_PROGRAM.search(result.output)
    if (
        program
        and not result.failing
        and program[0] in before
        and not scope.is_the_agents(name := program[1] or program[2])
    ):
        cause = f"`{name}` is not installed, or is not on the PATH that the task was submitted with"
        return Lack(cause=cause, is_certain=name in PROGRAMS or scope.is_declared(name))
    if broke_something and not scope.manifest_changed:
        return None  # whatever else is missing, something that worked is broken
    for module in dict.fromkeys(_MISSING_MODULE.findall(result.output)):
        if not scope.is_the_agents(module) and (scope.manifest_changed or module in _MISSING_MODULE.findall(before)):
            cause = f"`{module}` is missing; install it in the workspace, add a `setup` command, or see `mounts`"
            return Lack(cause=cause, is_certain=module in PROGRAMS or scope.is_declared(module))
    if base and base.lack and not broke_something and (base.lack.is_certain or fail_alike(base, result)):
        return base.lack if not base.failing or base.failing & result.failing else None
    if ports := [each for each in _named_ports(result) if each not in (base.closed_ports if base else ())]:
        return Lack(cause=_needs_services(ports), ports=ports)  # a new test of the agent's needs it
    if (name := _on_both(_MISSING_VARIABLE, result.output, before)) and not scope.is_the_agents(name):
        return Lack(
            cause=f"${name} is not set, since checks get a clean environment; add it to `env` in keryx.toml or the task"
        )
    if (path := _on_both(_OUTSIDE, result.output, before)) and not scope.is_the_agents(path.rpartition("/")[2]):
        return Lack(cause=f"{path} lies outside the workspace; work on a folder that holds it, or list it in `mounts`")
    if (offline := _OFFLINE.search(result.output)) and _OFFLINE.search(before):
        cause = f"it needs the network ({offline[0]}); {NEEDS_NETWORK}"
        return Lack(cause=cause, is_certain=base is not None and base.went_outside)
    return None


@dataclass(frozen=True)
class BaseDiagnosis:
    """Experiments on a check that fails on the base. They spoil the copy, so they come after all of its checks."""

    executor: Executor
    check: ProcessCheck
    reach: CheckReach
    run: CheckRun

    def lack(self) -> Lack | None:
        return self._service() or self._kept_from_it() or self._history() or self._before_any_code()

    def _again(self, executor: Executor) -> CheckRun:
        """Run the check once more, with only the failing tests where its runner can select them."""
        can_select = all(file_of(name) != name for name in self.run.failing)
        selection = Selection.of(self.run.failing) if self.run.failing and can_select else None
        return self.check.execute(replace(executor, selection=selection, is_watched=True))

    def _service(self) -> Lack | None:
        ports = _named_ports(self.run) or (self.run.closed_ports and self._again(self.executor).closed_ports)
        live, goal = {port for _, port in listening()} if ports else set(), self.executor.request.criteria.goal.lower()
        # Where the user has no such server either, coping without one may be the very goal.
        ports = [
            each
            for each in ports
            if each in live or not (str(each) in goal or USUAL_PORTS.get(each, "?").lower()[:7] in goal)
        ]
        if not ports:
            return None
        return Lack(
            cause=_needs_services(ports), is_certain=True, passes_with_it=not live.isdisjoint(ports), ports=ports
        )

    def _kept_from_it(self) -> Lack | None:
        """Try the user's variables that the project names, and the files outside it that the run named.

        They meet only the base's code, with no network, under the owner's checks, and the output is thrown away.
        """
        executor = self.executor
        if not (self.executor.request.is_the_owners and executor.is_isolated) or self.check.network:
            return None
        given = executor.given_variables()
        unset = [name for name in os.environ if name not in given and not _OF_THE_SHELL.fullmatch(name)]
        mentions, in_command = (
            Mentions(executor.resources.store, executor.request.base.tree, unset),
            tokens_of(self.reach.text),
        )
        variables = [name for name in unset if mentions.of(name) or name in in_command]
        hidden = sorted(set(self._hidden_paths()))[:_MAX_TRIED]
        wanted: list[str | Path] = [*variables[:_MAX_TRIED], *filter(_holds_only_files, hidden)]
        # Tests that pass once they run alone, or by chance, would seem to need whatever they were given.
        if not wanted or self.run.flaky or not (mended := self._mended_by(wanted)) or mended <= self._mended_by([]):
            sockets = some(str(each) for each in hidden if each.is_socket())
            return (
                Lack(cause=f"it calls your server at {sockets}; start one for it with `services`") if sockets else None
            )
        wanted = next(([each] for each in wanted if len(wanted) > 1 and self._mended_by([each]) >= mended), wanted)
        cures = []
        if names := some(f"${each}" for each in wanted if isinstance(each, str)):
            cures.append(f"{names}, which checks do not get; see `env` in keryx.toml, or `pass_env` in config.toml")
        if paths := some(str(each) for each in wanted if isinstance(each, Path)):
            cures.append(f"{paths}, which the sandbox hides; list it in `mounts` in config.toml")
        return Lack(cause=f"it needs {' and '.join(cures)}", is_certain=True, passes_with_it=True)

    def _mended_by(self, wanted: Collection[str | Path]) -> set[str]:
        """Return the failing tests that pass with these variables and paths, or the check if it names none."""
        variables = self.executor.variables | {each: os.environ[each] for each in wanted if isinstance(each, str)}
        mounts = [Mount.read(each) for each in wanted if isinstance(each, Path)]
        run = self._again(replace(self.executor, variables=variables, mounts=mounts))
        for mount in mounts:
            remove_mount_point(self.executor.copy.root, mount.target)
        return (self.run.failing or {self.check.label}) if run.green else self.run.failing & run.passing

    def _hidden_paths(self) -> Iterator[Path]:
        workspace, home = self.executor.copy.seen_at, self.executor.resources.home.root
        for word in set(_PATH.findall(self.run.output[-20_000:])):
            path = Path(os.path.normpath(workspace / self.check.folder / word.rstrip(".")))
            overlaps = any(path.is_relative_to(each) or each.is_relative_to(path) for each in (workspace, home))
            is_data = path.is_relative_to(workspace.parent) or not any(map(path.is_relative_to, _NOT_FILES))
            is_there = os.path.exists(path) and not is_system(path)  # noqa: PTH110 (Path's raises where it may not look)
            if is_there and is_data and not overlaps and not self.executor.shows(path):
                yield path

    def _history(self) -> Lack | None:
        """Find whether the failing tests consult git, in a copy that goes without the project's history."""
        executor, head = self.executor, self.executor.copy.folder / ".git/HEAD"
        reason = why_no_history(executor.resources.store, executor.request.base)
        if reason is None or not has_plain_parents(executor.copy.folder, ".git/HEAD") or not os.path.lexists(head):
            return None
        os.utime(head, (0, 1), follow_symlinks=False)
        self._again(executor)
        if not (os.path.lexists(head) and head.lstat().st_atime):
            return None
        cure = "list the tests that need it in `known_failures`, or give them the version in `env`"
        return Lack(cause=f"it consults git, and has no history, since {reason}; {cure}")

    def _before_any_code(self) -> Lack | None:
        """Find whether a test run fails just the same when every source file and test is broken."""
        store, base, run = self.executor.resources.store, self.executor.request.base, self.run
        files = store.entries(base.tree)
        is_for_tests = self.reach.runs_tests or any(known(each).role == "test" for each in self.reach.programs)
        absent = [
            each for each in self.reach.named | self.reach.run if re.search(r"\w[./]\w", each) and each not in files
        ]
        if run.failing or (run.tests and run.tests.executed) or not is_for_tests or not any(map(is_test_file, files)):
            return None
        if any(
            each.rpartition("/")[2] in run.output and not (self.executor.copy.folder / each).exists() for each in absent
        ):
            return None  # the agent is to write it
        code = [
            path for path in files if is_code(path) and kind_by_name(path) in (None, "tests") and not is_manifest(path)
        ]
        tried = [path for path in code if path not in self.reach.deciders and not steers_a_runner(path)]
        if run.went_outside and not names_a_file(run, code):  # a compile error would name one
            return Lack(cause=f"it runs no test, and tries to reach the network; {NEEDS_NETWORK}", is_certain=True)
        broken = Entry("100644", store.write(b"#error broken on purpose\n]]\n"))
        self.executor.copy.switch(store.edit(base.tree, dict.fromkeys(tried, broken)))
        try:
            if not fail_alike(run, self.check.execute(self.executor)):
                return None
        finally:
            self.executor.copy.switch(base.tree)
        cause = "it fails before it reads any of the project's code"
        cure = (
            "if it passes in your shell, see its output for what it lacks, and give that in `setup`, `env` or `mounts`"
        )
        return Lack(cause=f"{cause}; {cure}", is_certain=not names_a_file(run, files))


def _holds_only_files(path: Path) -> bool:
    """Whether it is a file, or a small folder with no socket or pipe. A read-only mount would leave those usable."""
    within = list(itertools.islice(path.rglob("*"), _MAX_ENTRIES + 1)) if os.access(path, os.R_OK) else []
    with contextlib.suppress(OSError):
        return len(within) <= _MAX_ENTRIES and all(each.is_file() or each.is_dir() for each in (path, *within))
    return False


def is_the_hosts(run: CheckRun) -> bool:
    """Whether the sandbox, a service or the disk failed, which may pass."""
    return not run.green and _HOST.search(run.output) is not None


def names_a_file(run: CheckRun, files: Collection[str]) -> bool:
    """Whether the output points at one of the project's files, which the agent may then be meant to mend."""
    names = {path.rpartition("/")[2] for path in files}
    return not names.isdisjoint(re.findall(r"[\w.-]*\w", run.output))


def fail_alike(one: CheckRun, other: CheckRun, *, in_values: bool = False) -> bool:
    """Whether two runs say the same, apart from the order of lines and from numbers, such as times and addresses.

    With `in_values`, small whole numbers count, as those are what assertions compare.
    """
    noise = r"\w*\d[\w.]*" if not in_values else r"[\w-]*[^\W\d]-?\d[\w.]*|\d+(?:[.:]\d+| ?ms|\w{3})[\w.:]*"
    first, second = (set(re.sub(rf"{noise}|[ =]+|--+", "", run.output).splitlines()) for run in (one, other))
    return one.failing == other.failing and one.exit_code == other.exit_code and first == second


def unshared_settings(command: str, shared: Collection[Path]) -> str:
    """Return a sentence on the user's files that name a registry for a failed command's tool, and were not shared."""
    used_by = {
        "npm": "p?npm|yarn",
        "yarn": "yarn",
        "pip": "pip3?|tox|nox",
        "uv": "uv",
        "cargo": "cargo",
        "go/env": "go",
    }
    tools = [name for name, programs in used_by.items() if re.search(rf"\b({programs})\b", command)]
    own = (
        each for each in package_settings() if os.access(each, os.R_OK) and not is_system(each) and each not in shared
    )
    relevant = (each for each in own if any(tool in f"{each.parent.name}/{each.name}" for tool in tools))
    files = [
        str(each).replace(str(Path.home()), "~", 1) for each in relevant if re.search(rb"https?://", each.read_bytes())
    ]
    listed = ", ".join(f'"{each}"' for each in files)
    cure = f"If it needs the registry named there, add `share_with_setup = [{listed}]` to config.toml."
    return f" It did not get {some(files)}. {cure}" if files else ""


def _named_ports(run: CheckRun) -> list[int]:
    """List the ports at which the run found no server, and which its output is about."""
    called = [each for each in run.closed_ports if re.search(rf"\b{each}\b|refused|ECONNREFUSED", run.output)]
    return called or sorted({int(each) for each in _SOCKET.findall(run.output)})


def _needs_services(ports: Collection[int]) -> str:
    places = [f"{USUAL_PORTS.get(each, 'a server')} at localhost:{each}" for each in ports]
    short = {5432: '"postgres"', 6379: '"redis"'}
    listed = ", ".join(short.get(each) or f'{{run = "COMMAND", port = {each}}}' for each in ports)
    cure = f"add `services = [{listed}]` to keryx.toml, or run `keryx init`"
    return f"it needs {some(places)}, and checks never reach yours; {cure}"


def _on_both(pattern: re.Pattern[str], result: str, base: str) -> str | None:
    """Return what the pattern captures in the result's output, if it captures the same in the base's."""
    now, before = (
        next(filter(None, found.groups())) if (found := pattern.search(text)) else None for text in (result, base)
    )
    return now if now == before else None
