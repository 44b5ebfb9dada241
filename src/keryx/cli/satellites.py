"""Commands that run, list and authorise satellites."""

import logging
import os
from pathlib import Path

from cyclopts import App

from keryx.app.config import read_config
from keryx.cli.output import AsJson, Repeated, client, deciding_client, print_answer, print_json
from keryx.core.display import inert
from keryx.core.errors import InvalidInput
from keryx.core.home import Home
from keryx.satellites.operations import FLEET_AUTHORITY, FLEET_LIST
from keryx.satellites.records import AUTHORITY, Authority

satellites = App(name="satellites")


def satellite(
    *,
    hub: Repeated = None,
    token_file: Path | None = None,
    label: Repeated = None,
    capacity: int | None = None,
    private_network: bool = False,
    ca_file: Path | None = None,
) -> None:
    """Offer this machine's runners to a hub, in the foreground. The token is $KERYX_TOKEN.

    Args:
        hub: The hub's URL. The default is $KERYX_URL. Repeat it for hubs that share a database.
        token_file: A file with the token, in place of the variable.
        label: A word that tasks can ask for, such as `gpu`. Can be repeated.
        capacity: How many attempts to run at once. The default is `max_running`.
        private_network: Allow plain http to another machine, as over WireGuard or Tailscale.
        ca_file: The certificates to trust, in place of the system's.
    """
    from keryx.satellites.worker.link import Link
    from keryx.satellites.worker.main import serve

    urls, token = hub or os.environ.get("KERYX_URL", "").split(), os.environ.pop("KERYX_TOKEN", "")
    token = token_file.read_text("utf-8-sig", errors="replace") if token_file else token
    if not urls:
        raise InvalidInput("give the hub's URL with --hub")
    if not token.strip():
        raise InvalidInput("set KERYX_TOKEN or --token-file; on the hub: keryx token create NAME --role satellite")
    link = Link(urls, token.strip(), private_network=private_network, ca_file=ca_file)
    handler = logging.StreamHandler()
    handler.setFormatter(_InertFormatter("%(asctime)s %(message)s", "%H:%M:%S"))
    logging.basicConfig(level=logging.WARNING, handlers=[handler])
    logging.getLogger("keryx.satellites.worker").setLevel(logging.INFO)
    serve(home := Home.from_environment(), read_config(home), link, tuple(label or ()), capacity)


class _InertFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return inert(super().format(record))


@satellites.default
def show(*, task: str | None = None, as_json: AsJson = False) -> None:
    """List satellites, with where the last task was placed and why the others were not chosen.

    Args:
        task: Explain this task's placement instead.
    """
    found = client().call(FLEET_LIST, task_id=task)
    if as_json:
        print_json(found)
    elif found.satellites:
        from keryx.cli.render_status import show_fleet

        show_fleet(found)
    else:
        print("No satellites yet. Make a token with `keryx token create NAME --role satellite`, then on that machine:")
        print("  KERYX_TOKEN=... keryx satellite --hub URL")


@satellites.command
def authority(name: str, level: Authority, /, *, project: str | None = None, as_json: AsJson = False) -> None:
    """Set what work a satellite may be given. A new one is a guest.

    Args:
        project: The satellite's project.
    """
    row = deciding_client().call(FLEET_AUTHORITY, name=name, authority=level, project=project)
    print_answer(as_json, row, f"{row.name} is now a {row.authority}: it gets {AUTHORITY[row.authority]}.")
