"""Tasks as rows of a real database, with no hub."""

from keryx.app.config import open_store
from keryx.core.home import Home
from keryx.core.principals import Toolchain
from keryx.core.records import now
from keryx.snapshots.records import Base, Version
from keryx.tasks.queries import add_task
from keryx.tasks.records import Task
from keryx.tasks.spec import TaskSpec
from keryx.tasks.state import NextTurn, StepState, TaskState
from keryx.verify.requirements import Criteria


class Rows:
    def __init__(self, folder):
        self.store = open_store(Home(folder))

    def add_task(
        self, transaction, name, *, status="queued", project="default", runner="hermes", folder=None, mission=None,
        max_parallel=None,
    ):  # fmt: skip
        same = {"goal": "g", "workspace": folder, "runner": runner, "in_place": folder is not None}
        own = {"id": name, "status": status, "project": project, "mission_id": mission}
        task = Task(**same, **own, submitted_by="a", submitter_id="a", created_at=now(), updated_at=now())
        root = Version(tree="t", commit="c")
        state = TaskState(
            request="r",
            spec=TaskSpec(**same),
            toolchain=Toolchain.of_this_process(),
            base=Base(workspace=folder, tree="t", ignore_rules=""),
            criteria=Criteria(),
            tree="t",
            next_turn=NextTurn(reason="goal"),
            attempts_left=1,
            step=mission and StepState(mission_id=mission, mission_goal="g", root=root, max_parallel=max_parallel),
        )
        add_task(transaction, task, state, None, {})
        return task, state
