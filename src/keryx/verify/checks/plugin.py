"""The `plugin` check: a plugin's function, called inside the sandbox."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Literal

from pydantic import JsonValue

from keryx.core.errors import InvalidInput
from keryx.core.records import Line
from keryx.verify.checks.base import ProcessCheck

if TYPE_CHECKING:
    from keryx.sandbox.settings import SandboxSettings
    from keryx.verify.run import CheckRun, Executor


class PluginCheck(ProcessCheck):
    """A plugin's check must return True."""

    kind: Literal["plugin"]
    name: Line
    """As `PLUGIN.FUNCTION`."""
    arguments: dict[str, JsonValue] = {}

    @property
    def label(self) -> str:
        return f"{self.name}({', '.join(f'{name}={value!r}' for name, value in self.arguments.items())})"

    def require_available(self, settings: "SandboxSettings") -> None:
        if self.name not in (offered := settings.offers("check")):
            names = ", ".join(offered) or "none"
            raise InvalidInput(f"no enabled plugin has the check `{self.name}`; there is: {names}")

    def cache_key(self, settings: "SandboxSettings") -> Sequence[object]:
        from keryx.sandbox.plugin_call import stamp_of

        found = settings.offers("check").get(self.name)
        return [found and stamp_of(found[0])]

    def execute(self, executor: "Executor") -> "CheckRun":
        from keryx.sandbox.launch import Mount
        from keryx.sandbox.plugin_call import PluginAnswer, PluginCall, host_of

        if (found := executor.resources.sandbox.config.offers("check").get(self.name)) is None:
            return executor.cannot_run(f"no enabled plugin has the check {self.name}")
        host, answer = host_of(found[0], isolated=executor.is_isolated), PluginAnswer()
        call, mounts = PluginCall.to(*found, self.arguments), [*host.mounts, *map(Mount.read, found[0].settings.mounts)]
        run = executor.run(host.argv, self, self.timeout_seconds, mounts=mounts, stdin=call.line, stdout=answer.hear)
        if run.limit:
            return run
        # The status alone is not enough: the result's own code, which it may import, could end the process with 0.
        answer.close(f"it ended with {run.exit_code} before it had answered")
        if answer.error is None:
            return run.changed(exit_code=int(answer.result is not True or run.exit_code != 0))
        fault = executor.resources.redactor.text(f"keryx: {' '.join(answer.error.split())}")
        return run.changed(exit_code=1, output=f"{fault}\n{run.output}")
