"""Child processes with a clean environment and limits, in bubblewrap where there is one."""

from keryx.sandbox._launch import Launch, OwnNetwork
from keryx.sandbox._orphans import end_orphans, take_children_lock
from keryx.sandbox._process import Deadline, Exit, Process, Sink, Tail
from keryx.sandbox._python import OwnPython, own_python
from keryx.sandbox._sandbox import Sandbox
from keryx.sandbox._toolchains import is_system, program_mounts

__all__ = [
    "Deadline",
    "Exit",
    "Launch",
    "OwnNetwork",
    "OwnPython",
    "Process",
    "Sandbox",
    "Sink",
    "Tail",
    "end_orphans",
    "is_system",
    "own_python",
    "program_mounts",
    "take_children_lock",
]
