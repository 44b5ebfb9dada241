"""The operations on landings."""

from typing import Annotated

from pydantic import Field

from keryx.core.operations import Operation
from keryx.core.records import ONE_OR_MANY, Line, Record
from keryx.tasks.operations import TaskRef
from keryx.tasks.records import Task
from keryx.tasks.spec import Destination


class TaskLand(Destination):
    task_ids: Annotated[tuple[Line, ...], Field(min_length=1, max_length=200), ONE_OR_MANY]
    """They land in this order."""
    results: dict[Line, Line] = {}
    """The snapshot that was looked at, by its task's whole id. Another one is refused."""


class Landings(Record):
    tasks: tuple[Task, ...]


TASK_LAND = Operation(
    "task_land", "POST", "/v1/landings", TaskLand, Landings, "apply",
    "Queue verified or accepted results to be merged, judged and committed. Each task's `landing` gives the outcome.",
)  # fmt: skip
LANDING_DISMISS = Operation(
    "landing_dismiss", "POST", "/v1/tasks/{task_id}/landing/dismissal", TaskRef, Task, "decide",
    "Take a landing that has stopped out of the inbox. The result can still be landed.",
)  # fmt: skip
