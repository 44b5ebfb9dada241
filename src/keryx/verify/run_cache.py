"""The outcome of a suite of checks on one tree, and keeping it for later verdicts."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from keryx import __version__
from keryx.core.files import write_atomically
from keryx.core.records import Record
from keryx.sandbox.network.settings import RefusedConnection
from keryx.snapshots.history import history_shown
from keryx.verify.blame import is_the_hosts
from keryx.verify.checks.base import BaseCheck, ProcessCheck
from keryx.verify.project.installs import Installs
from keryx.verify.request import VerifierResources, VerifyRequest
from keryx.verify.run import CheckRun


class StoredArtifact(Record):
    sha256: str
    size: int


class SuiteRun(Record):
    failed_setup: tuple[str, CheckRun] | None = None
    runs: tuple[CheckRun, ...] = ()
    artifacts: dict[str, StoredArtifact] = {}
    refused: tuple[RefusedConnection, ...] = ()
    """The connections that the setup was refused."""
    is_inherited: bool = False
    """It was made while this tree was a result, so git showed the commits before it."""

    @property
    def is_green(self) -> bool:
        return not self.failed_setup and all(run.green for run in self.runs)


@dataclass(frozen=True)
class RunCache:
    """The runs on base trees, each under a hash of the tree, the checks and the environment."""

    resources: VerifierResources
    request: VerifyRequest
    environment: str
    installs: Installs
    checks: Sequence[ProcessCheck]
    artifacts: Sequence[BaseCheck]
    _of_this_verdict: dict[Path, SuiteRun] = field(default_factory=dict)

    def get(self, tree: str) -> SuiteRun | None:
        file, request = self._file(tree), self.request
        if file in self._of_this_verdict or request.fresh:
            return self._of_this_verdict.get(file)
        shared = self.resources.shared if request.outside_state else None  # no other hub could run it again
        if file.exists() or (shared and shared.get(f"cache/{file.name}", file)):
            found = file
        elif not (request.inherits_runs and (found := self._file(tree, is_inherited=True)).exists()):
            return None
        return self._of_this_verdict.setdefault(file, SuiteRun.model_validate_json(found.read_bytes()))

    def put(self, tree: str, outcome: SuiteRun) -> None:
        """Keep a run for this verdict, and for later ones unless its failure may pass."""
        self._of_this_verdict[file := self._file(tree)] = outcome
        may_pass = outcome.failed_setup or any(run.limit or run.lack or is_the_hosts(run) for run in outcome.runs)
        if self.request.outside_state or not may_pass:
            write_atomically(file, outcome.model_dump_json().encode())
        if self.request.outside_state and self.resources.shared:
            self.resources.shared.put(f"cache/{file.name}", file)

    def pass_on(self, tree: str, outcome: SuiteRun) -> None:
        """Keep a result's run if it passed. Only a failure on a base is proof, so such a run can never supply any."""
        if outcome.is_green and not self.request.outside_state:
            content = outcome.changed(is_inherited=True).model_dump_json().encode()
            write_atomically(self._file(tree, is_inherited=True), content)

    def _file(self, tree: str, *, is_inherited: bool = False) -> Path:
        base, request, sandbox = self.request.base, self.request, self.resources.sandbox
        identity: list[object] = [__version__, tree, base.workspace, base.environment, base.shared, self.environment]
        identity += [_readers(), base.caches, base.folder, [each.model_dump_json() for each in base.services]]
        identity += [request.criteria.setup, request.criteria.hidden_tree, request.outside_state, request.is_the_owners]
        identity += [self.installs.identity(tree), sandbox.fingerprint]
        if not request.outside_state:
            identity += ["inherited"] if is_inherited else history_shown(self.resources.store, base)
        identity += [check.model_dump_json() for check in [*self.checks, *self.artifacts]]
        identity += [part for check in self.checks for part in check.cache_key(sandbox.config)]
        return self.resources.home.folder("cache") / hashlib.sha256(json.dumps(identity).encode()).hexdigest()


@cache
def _readers() -> str:
    """Digest the code that names tests. An install from git changes it without changing Keryx's version."""
    files = sorted(Path(__file__).with_name("reports").glob("*.py"))
    return hashlib.sha256(b"".join(map(Path.read_bytes, files))).hexdigest()
