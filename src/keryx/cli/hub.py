"""Commands that run a hub, and check that it can run tasks."""

import contextlib
import os

import pydantic

from keryx.app.client import stop_hub
from keryx.app.config import open_store, read_config
from keryx.cli.output import AsJson, note, print_answer, print_json
from keryx.core.errors import KeryxError
from keryx.core.home import Home


def serve(*, host: str | None = None, port: int | None = None, allow_wildcard: bool = False) -> None:
    """Run the hub in the foreground. Other commands start one by themselves when they need it.

    Args:
        host: The address to listen on. The default is $HERMES_ASYNC_BRIDGE_HOST, or 127.0.0.1.
        port: 0 picks the last port used, or a free one. The default is 7430, or as Hermes Satellite's variables say.
        allow_wildcard: Permit a host such as 0.0.0.0, which listens on every network.
    """
    home = Home.from_environment()
    read_config(home)  # a mistake is reported before the slow imports
    _migrate_in_a_child(home)
    # The MCP and ACP libraries declare hundreds of models, and a hub uses a few: building them all takes 15 MB.
    pydantic.BaseModel.model_config["defer_build"] = True
    from keryx.api.routes import HubApplication
    from keryx.app.serve import serve
    from keryx.compat.hermes_satellite.variables import Bridge

    bridge = Bridge.from_environment()
    usual_host, usual_port = (bridge.host, bridge.port) if bridge else ("127.0.0.1", 7430)
    host, port = usual_host if host is None else host, usual_port if port is None else port
    serve(home, host, port, HubApplication, allow_wildcard=allow_wildcard, bridge=bridge)


def _migrate_in_a_child(home: Home) -> None:
    """Migrate in a child process, to keep Alembic out of the hub's memory. The hub reports any failure itself."""

    if home.hub_pid() is None:
        if (child := os.fork()) == 0:
            try:
                open_store(home)
            finally:
                os._exit(0)
        os.waitpid(child, 0)


def stop(*, as_json: AsJson = False) -> None:
    """Stop this home's hub. Its unfinished tasks continue when a hub next starts."""
    home = Home.from_environment()
    stopped = stop_hub(home)
    if stopped:
        with contextlib.suppress(KeryxError):  # a broken config must not make stopping fail
            _warn_of_actions_cut_off(home)
    with contextlib.suppress(KeryxError, OSError):
        _clear_scratch(home)
    print_answer(as_json, {"stopped": stopped}, "The hub has stopped." if stopped else "No hub is running.")


def _clear_scratch(home: Home) -> None:
    """Remove working copies that the hub left because it was stopped right after a verdict."""
    home.clear_abandoned_scratch()
    if any(home.folder("scratch").glob("*/work/*")):
        from keryx.app.upkeep.prune import clear_copies  # slow to load

        clear_copies(home)


def _warn_of_actions_cut_off(home: Home) -> None:
    from keryx.actions.queries import list_actions

    if read_config(home).actions:
        with open_store(home).read() as reader:
            for action in list_actions(reader, None, ["running"]):
                note(f"{action.action.name} was running, so its outcome is unknown: see `keryx action {action.id}`")


def doctor(*, as_json: AsJson = False) -> int:
    """Check that tasks can run here, by giving each agent a scripted turn that costs nothing. Exits 1 on a problem."""
    from keryx.cli.doctor import examine

    found = list(examine(Home.from_environment()))
    healthy = all(each.status != "problem" for each in found)
    if as_json:
        print_json({"ok": healthy, "checks": [each._asdict() for each in found]})
    else:
        from keryx.cli.render import show_rows, word

        show_rows([(word(each.status), each.in_words) for each in found])
    return 0 if healthy else 1


def mcp(*, toolsets: str | None = None) -> None:
    """Serve MCP on standard input and output, always in the agent role.

    Args:
        toolsets: Comma-separated names. The default is `tasks,actions,events`.
    """
    from keryx.mcp.stdio import serve_stdio

    serve_stdio(toolsets)
