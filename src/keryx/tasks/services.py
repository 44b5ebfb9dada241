"""What tasks need of the hub. `app` provides it, and through it tasks reach the packages above them."""

from collections.abc import Collection, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple, Protocol

from keryx.actions.gate import Gate
from keryx.core.home import Home
from keryx.core.principals import Principal
from keryx.core.redaction import Redactor
from keryx.db.blobs import Blobs
from keryx.db.store import Store
from keryx.db.transaction import Reader
from keryx.runners.instructions import Pin
from keryx.runners.pool import Runners
from keryx.runners.protocol import Assignment
from keryx.sandbox.sandbox import Sandbox
from keryx.snapshots.store import SnapshotStore
from keryx.tasks.records import Kind, Task
from keryx.tasks.settings import TaskSettings
from keryx.tasks.spec import TaskSpec
from keryx.tasks.state import Placement, RunnerOffer, TaskState
from keryx.verify.receipts import Signer
from keryx.verify.requirements import Criteria
from keryx.verify.verifier import Verifier

if TYPE_CHECKING:
    from keryx.tasks.kinds import TaskKind
    from keryx.tasks.loop import TaskLoop
    from keryx.tasks.writer import TaskWriter


class NotHere(NamedTuple):
    """Why the hub cannot run a task, if it cannot. The fields are those of `TaskState`."""

    not_here: str | None = None
    members_only: bool = False


class Placer(Protocol):
    """Chooses between the hub and the satellites."""

    def why_not_here(self, principal: Principal, project: str, spec: TaskSpec, worker: Assignment | None) -> NotHere:
        """Raise if nothing could run the task. With `worker`, the runner's program and profile are looked for."""

    def known_runner(self, project: str, name: str) -> RunnerOffer:
        """Return the hub's runner of that name, or else a satellite's."""

    def projects_with_satellites(self, reader: Reader) -> Collection[str]: ...

    def begin(
        self, writer: "TaskWriter", state: TaskState, token_sha256: str, *, has_room: bool, stays_here: bool
    ) -> tuple[Task, TaskState]:
        """Begin an attempt on this hub, or raise Stopped if it is sent away or must wait."""

    def placement_of(self, reader: Reader, task: Task, state: TaskState) -> Placement | None:
        """Return where the task's last attempt ran, or where its next would run now."""

    def task_of_lease(self, reader: Reader, fence: int) -> str | None: ...


class TaskServices(Protocol):
    gate: Gate
    home: Home
    store: Store
    redactor: Redactor
    sandbox: Sandbox
    snapshots: SnapshotStore
    blobs: Blobs
    verifier: Verifier
    signer: Signer
    runners: Runners
    placer: Placer
    kinds: Mapping[Kind, "TaskKind"]
    loops: Sequence[type["TaskLoop"]]
    """A round is run by the first that handles its task."""
    git_variables: dict[str, dict[str, str] | None]
    """Of whoever asked to land each task, for as long as this hub runs."""

    @property
    def config(self) -> TaskSettings: ...

    def recall(self, who: Principal, goal: str, criteria: Criteria) -> tuple[Pin, ...]:
        """Pin what the project's knowledge has on a goal."""
