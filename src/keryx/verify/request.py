"""What the verifier is asked to judge, and the stores and sandbox that it works with."""

import os
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from keryx.core.home import Home
from keryx.core.redaction import Redactor
from keryx.db.blobs import Blobs
from keryx.sandbox.sandbox import Sandbox
from keryx.snapshots.exchange import SnapshotExchange
from keryx.snapshots.records import Base
from keryx.snapshots.store import SnapshotStore
from keryx.transcripts.records import Transcript
from keryx.verify.findings import Finding, Review
from keryx.verify.requirements import Criteria

Consult = Callable[[str], str]
"""Puts a prompt to a reviewer and returns its answer."""


@dataclass(frozen=True)
class VerifyRequest:
    base: Base
    result: str
    criteria: Criteria
    path: str
    """The submitter's PATH."""
    stop: threading.Event = field(default_factory=threading.Event)
    transcript: Transcript | None = None
    denied: tuple[str, ...] = ()
    """What Keryx refused the agent."""
    denied_lately: tuple[str, ...] = ()
    """The commands and edits that a report of success has to mention."""
    not_done: tuple[str, ...] = ()
    """The steps that did not finish, each as a clause."""
    has_unknown_outcome: bool = False
    """An action may or may not have taken effect. Only a person can settle that, and a new attempt could repeat it."""
    changed_earlier: Sequence[str] = ()
    """The paths that changed in the session's earlier turns, of which the report may still speak."""
    checkouts: tuple[Path, ...] = ()
    """Where a commit that the report names could be."""
    reviewers: Mapping[str, Consult] = field(default_factory=dict)
    persons_review: Review | None = None
    issue: str = ""
    """The text of the issue that the goal names, quoted, for reviewers."""
    outside_state: str | None = None
    """Set, to a name for this piece of work, when checks can see more than the snapshot.

    The base is then run before the work and that run is not shared with other tasks.
    """
    known: tuple[Finding, ...] = ()
    """What the caller has found already."""
    left_out: Sequence[str] = ()
    """The ignored paths that the agent wrote, which no snapshot holds."""
    held_back: Sequence[str] = ()
    """The paths whose change was left out of the result, since it carries a lent file."""
    in_place: bool = False
    is_the_owners: bool = False
    """The home's owner chose the checks, and may read the withheld files anyway."""
    uncontrolled: bool = False
    """The work was done outside Keryx, with the environment in its reach."""
    needs_new_proof: bool = False
    """The worker never saw the files, so checks that passed before show nothing of its work."""
    fresh: bool = False
    """Use no cached run."""
    inherits_runs: bool = True
    """The run that passed on an earlier verdict's result may stand for the base's, if that is the same tree."""
    report_progress: Callable[[str], None] | None = None
    """Told now and then, from another thread, what a long verdict is running."""

    def without_report(self) -> "VerifyRequest":
        """Leave out the agent's report, which was graded already and says nothing of other files or other checks."""
        transcript = self.transcript and self.transcript.changed(report="")
        return replace(self, transcript=transcript, denied_lately=(), not_done=())


class VerifierResources:
    """The stores, the sandbox and the environment that checks are run with."""

    def __init__(
        self, home: Home, sandbox: Sandbox, redactor: Redactor, owner: str, exchange: SnapshotExchange | None = None
    ) -> None:
        """Open the stores. The names of scratch folders begin with `owner`, so that a hub can remove its own."""
        self.home, self.sandbox, self.redactor, self.owner = home, sandbox, redactor, owner
        self.shared = exchange.shared if exchange else None
        self.store = exchange.store() if exchange else SnapshotStore(home.folder("snapshots"))
        self.blobs = Blobs(home.folder("blobs"), self.shared)
        self.check_env = {name: os.environ[name] for name in sandbox.config.pass_env if name in os.environ}
        redactor.learn(self.check_env.values())
