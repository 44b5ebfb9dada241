"""The `http` check: one GET, made by `http_probe` inside the sandbox."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from pydantic import Field

from keryx.core.records import Line
from keryx.verify.checks.base import ProcessCheck

if TYPE_CHECKING:
    from keryx.verify.run import CheckRun, Executor


class HttpCheck(ProcessCheck):
    """An endpoint must answer a GET so."""

    kind: Literal["http"]
    url: Line = Field(pattern=r"^https?://")
    start: Line | None = None
    """Command that serves the result. Without it, set `network`."""
    status: int = Field(200, ge=100, le=599)
    contains: str | None = None
    timeout_seconds: float = Field(30, gt=0, le=86_400)

    @property
    def label(self) -> str:
        return f"GET {self.url} answers {self.status}" + (f" with {self.contains!r}" if self.contains else "")

    def execute(self, executor: "Executor") -> "CheckRun":
        from keryx.sandbox.launch import Mount
        from keryx.sandbox.toolchains import program_mounts

        python, script = Path(sys.executable).resolve(), Path(__file__).with_name("http_probe.py")
        probe = executor.path_inside(script, script.name)
        request = self.model_dump_json(include={"url", "start", "status", "contains", "timeout_seconds"})
        mounts = [Mount(script, probe), *map(Mount.read, program_mounts(python))]
        argv = [str(python), "-I", "-S", str(probe), request]
        return executor.run(argv, self, 2 * self.timeout_seconds + 5, mounts=mounts)
