"""The check belongs to the asker: which changes decide what is run, or what counts as passing."""

from keryx.verify.harness._kinds import Kind, kind_by_name, steers_a_runner
from keryx.verify.harness._reach import Reach, reach_of
from keryx.verify.harness._shell import hides_its_status
from keryx.verify.harness._split import MAX_SOURCE_BYTES, Split, Surroundings, split_change

__all__ = [
    "MAX_SOURCE_BYTES",
    "Kind",
    "Reach",
    "Split",
    "Surroundings",
    "hides_its_status",
    "kind_by_name",
    "reach_of",
    "split_change",
    "steers_a_runner",
]
