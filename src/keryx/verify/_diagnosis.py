"""Telling a broken environment from a failure of the work."""

import re
from collections.abc import Callable

from keryx.verify._run import Run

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
            return f"`{module}` is missing; install it in the workspace, add a `setup` command, or see `mounts`"
    if (name := _on_both(_MISSING_VARIABLE, result.output, before)) and not is_ours(name):
        return f"${name} is not set, since checks get a clean environment; add it to `env` in keryx.toml or the task"
    if (path := _on_both(_OUTSIDE, result.output, before)) and not is_ours(path.rpartition("/")[2]):
        return f"{path} lies outside the workspace; work on a folder that holds it, or list it in `mounts`"
    if (offline := _OFFLINE.search(result.output)) and _OFFLINE.search(before):
        return f"it needs the network ({offline[0]}); set `network: true` to grant that"
    return None


def _on_both(pattern: re.Pattern[str], result: str, base: str) -> str | None:
    """What the pattern captures in the result's output, if it captures the same in the base's."""
    now, before = (
        next(filter(None, found.groups())) if (found := pattern.search(text)) else None for text in (result, base)
    )
    return now if now == before else None
