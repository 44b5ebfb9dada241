"""The `browser` check: steps in Chromium, taken by `browser_probe` inside the sandbox."""

from typing import TYPE_CHECKING, Annotated, Literal

from pydantic import Field

from keryx.core.errors import Unavailable
from keryx.core.records import ONE_OR_MANY, Line
from keryx.sandbox.browser.records import BrowserStep, Hosts
from keryx.verify.checks.base import ProcessCheck

if TYPE_CHECKING:
    from keryx.sandbox.settings import SandboxSettings
    from keryx.verify.run import CheckRun, Executor

_PROBE = "keryx.verify.checks.browser_probe"


class BrowserCheck(ProcessCheck):
    """After these steps in a browser, the page must show this text. A screenshot is kept."""

    kind: Literal["browser"]
    url: Line = Field(pattern=r"^https?://[A-Za-z0-9.-]+(:\d{1,5})?([/?#]|$)")
    start: Line | None = None
    """Command that serves the result. Without it, set `network`."""
    steps: Annotated[tuple[BrowserStep, ...], Field(max_length=100), ONE_OR_MANY] = ()
    expect: Line
    hosts: Hosts = ()
    """What the page may reach beside its own host and localhost. It needs `network` too."""
    step_seconds: float = Field(10, gt=0, le=600)
    """How long a step waits for its element or its text."""
    timeout_seconds: float = Field(60, gt=0, le=86_400)
    """For the server to start."""

    uses_browser = True

    @property
    def label(self) -> str:
        steps = f" after {', '.join(map(str, self.steps))}" if self.steps else ""
        return f"{self.url} shows {self.expect!r}{steps}"

    def require_available(self, settings: "SandboxSettings") -> None:
        from keryx.sandbox.browser.program import find_chromium

        find_chromium(settings.browser)

    def execute(self, executor: "Executor") -> "CheckRun":
        from keryx.sandbox.browser.program import program

        resources = executor.resources
        try:
            child = program(_PROBE, resources.sandbox.config.browser, isolated=executor.is_isolated)
        except Unavailable as error:
            return executor.cannot_run(str(error))
        seconds, png = 2 * self.timeout_seconds + (len(self.steps) + 2) * self.step_seconds + 30, bytearray()
        request = self.model_dump_json().encode()
        run = executor.run(child.argv, self, seconds, mounts=child.mounts, stdin=request, stdout=png.extend)
        return run.changed(screenshot=resources.blobs.put(bytes(png))) if png and not run.limit else run
