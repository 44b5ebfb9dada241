"""Telling a broken environment from a failure of the work."""

import re
from collections.abc import Callable

from keryx.verify._suite import Run

_MISSING_PROGRAM = re.compile(r"([\w.+-]{1,80}): (?:command )?not found|make: ([\w.+-]{1,80}): No such file")
_MISSING_MODULE = re.compile(r"(?:No module named '?|Cannot find (?:module|package) ')([\w@][\w/-]{0,80})")
_OFFLINE = re.compile(
    r"Temporary failure in name resolution|Network is unreachable|Could not resolve host|EAI_AGAIN|"
    r"dial (?:tcp|udp)\b.{0,200}(?:lookup|unreachable)"
)
_HOST = re.compile(r"^(?:bwrap|keryx): .*|No space left on device|bad interpreter.*|cannot execute: required.*", re.M)


def environment_fault(
    result: Run, base: Run | None, is_ours: Callable[[str], bool], manifest_changed: bool
) -> str | None:
    """What the machine lacks, if that is why `result` failed.

    `is_ours` says whether a name is part of the project or of the goal, and so the agent's to supply.
    """
    before = base.output if base else ""
    if fault := _HOST.search(result.output):
        return fault[0] if not result.tests or fault[0] in before else None
    program = _MISSING_PROGRAM.search(result.output)
    if program and not result.failing and program[0] in before and not is_ours(name := program[1] or program[2]):
        return f"`{name}` is not installed, or is not on the PATH that the task was submitted with"
    if base and result.failing & base.passing and not manifest_changed:
        return None  # whatever else is missing, something that worked is broken
    for module in dict.fromkeys(_MISSING_MODULE.findall(result.output)):
        if not is_ours(module) and (manifest_changed or module in _MISSING_MODULE.findall(before)):
            return f"`{module}` is not installed; install it in the workspace, or give the task a `setup` command"
    if (offline := _OFFLINE.search(result.output)) and _OFFLINE.search(before):
        return f"it needs the network ({offline[0]}); set `network: true` to grant that"
    return None
