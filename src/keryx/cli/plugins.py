"""Commands for plugins. They need no hub, and notify one that is running."""

import contextlib
import time
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from cyclopts import App, Parameter

from keryx.actions.settings import tool_name
from keryx.app.client import Client, running_hub
from keryx.app.config import Config, read_config
from keryx.cli.output import AsJson, note, own_home, print_answer, print_json, print_text
from keryx.core.display import inert
from keryx.core.documents import validate
from keryx.core.errors import InvalidInput, KeryxError
from keryx.core.home import Home
from keryx.extras.operations import PLUGINS_RELOAD
from keryx.sandbox.plugin_records import Plugin, PluginOffer

if TYPE_CHECKING:
    from keryx.extras.plugins.manage import Catalogue, Plugins

plugin = App(name="plugin", help="Write, install and enable plugins. A plugin is trusted code: it runs as you.")

Given = Annotated[str, Parameter(help="A plugin's name, or the folder of its project.")]
Place = Annotated[str | None, Parameter(help="A JSON file or URL. The default is `plugin_catalogue` in config.toml.")]
_WATCH_SECONDS = 0.3


@plugin.command
def init(folder: Path, /) -> None:
    """Make a new plugin, with one function of each kind and a test. It is named after the folder."""
    from keryx.extras.plugins.validate import create

    print(inert(f"Made the plugin {create(folder, Config.built_in_systems)}. Next: keryx plugin watch {folder}"))


@plugin.command(name="list")
def list_(*, as_json: AsJson = False) -> None:
    """List the plugins and upstream servers, with what each offers and what is wrong with it."""
    standings = _plugins().standings()
    if as_json:
        return print_json(standings)
    for each in standings:
        lines = [f"{each.name} {each.version}".strip() + f" ({each.origin}): {'enabled' if each.enabled else 'off'}"]
        lines += [", ".join(each.offers), (each.problem and f"problem: {each.problem}") or ""]
        lines += [f"{each.failed_deliveries} failed deliveries: keryx plugin failures"] * bool(each.failed_deliveries)
        print(inert("\n  ".join(filter(None, lines))))
    return None if standings else note("There is no plugin. `keryx plugin init NAME` makes one.")


@plugin.command(name="validate")
def validate_(given: Given = ".", /, *, as_json: AsJson = False) -> int:
    """Check a plugin's source for mistakes, without running it. Exits 1 if there is one."""
    from keryx.extras.plugins.validate import read_plugin

    reading = read_plugin(source := _plugins().source(given), Config.built_in_systems)
    lines = reading.problems or [f"{source.name} is valid: {', '.join(reading.offers)}"]
    print_answer(as_json, {"name": source.name, "valid": not reading.problems, **vars(reading)}, *lines)
    return 1 if reading.problems else 0


@plugin.command
def enable(given: Given, /) -> None:
    """Enable a plugin, or the tools of an entry of [upstreams]."""
    print(inert(_summary(_enable(_plugins(), given))))


@plugin.command
def disable(name: str, /) -> None:
    """Disable a plugin. Events for its handlers are kept until it is enabled again."""
    (plugins := _plugins()).disable(name)
    _tell_the_hub(plugins.home)
    print(f"{name} is off.")


@plugin.command
def watch(given: Given = ".", /) -> None:
    """Enable a plugin, and again after each change to its files, until Ctrl-C."""
    from keryx.sandbox.plugin_call import stamp_of

    plugins, seen = _plugins(), None
    source = plugins.source(given)
    with contextlib.suppress(KeyboardInterrupt):
        while True:
            with contextlib.suppress(FileNotFoundError):  # an editor is replacing a file
                if (stamp := stamp_of(source)) != seen:
                    seen = stamp
                    try:
                        print(inert(_summary(_enable(plugins, given))), flush=True)
                    except KeryxError as error:
                        note(str(error))
            time.sleep(_WATCH_SECONDS)


@plugin.command
def search(words: str = "", /, *, catalogue: Place = None, as_json: AsJson = False) -> None:
    """List the plugins in a catalogue whose name or description has these words."""
    found = _catalogue(catalogue).search(words)
    if as_json:
        print_json(found)
    else:
        print_text("".join(inert(f"{each.name} {each.version}  {each.description}") + "\n" for each in found))


@plugin.command
def install(name: Annotated[str, Parameter(help="Or NAME==VERSION.")], /, *, catalogue: Place = None) -> None:
    """Install or update a plugin from a catalogue, if every wheel has the SHA-256 that is listed."""
    installed = (plugins := _plugins()).install(_catalogue(catalogue), name)
    _tell_the_hub(plugins.home)
    then = "It is enabled." if installed.enabled else f"To let it run as you: keryx plugin enable {installed.name}"
    print(inert(f"Installed {installed.name} {installed.version}. {then}"))


@plugin.command
def remove(name: str, /) -> None:
    """Remove a plugin, and delete what was installed from a catalogue. A project's folder is kept."""
    (plugins := _plugins()).remove(name)
    _tell_the_hub(plugins.home)
    print(f"{name} is removed.")


@plugin.command
def failures(name: str = "", /, *, retry: bool = False, as_json: AsJson = False) -> None:
    """List the events that handlers failed on, of one plugin or of all.

    Args:
        retry: Have the hub deliver them again.
    """
    from keryx.extras.plugins.subscriptions import list_failed_deliveries, save_failed_delivery

    plugins = _plugins()
    with plugins.store.write() as transaction:
        failed = list_failed_deliveries(transaction, name and f"{name}.")
        for each in failed * retry:
            save_failed_delivery(transaction, each.changed(is_due=True))
    if retry:
        Client("admin").call(PLUGINS_RELOAD)
    lines = [f"{each.handler}  {each.seq} {each.kind}  {each.error}" for each in failed]
    print_answer(as_json, failed, *lines or ["None."])


def _plugins() -> "Plugins":
    from keryx.extras.plugins.manage import Plugins

    return Plugins(home := own_home(), partial(read_config, home))


def _catalogue(place: str | None) -> "Catalogue":
    from keryx.extras.plugins.manage import Catalogue

    if (place := place or read_config(Home.from_environment()).plugin_catalogue) is None:
        raise InvalidInput("name a catalogue with --catalogue, or as `plugin_catalogue` in config.toml")
    return Catalogue(place)


def _enable(plugins: "Plugins", given: str) -> Plugin:
    from keryx.actions.actuators import upstream_actions

    source, offers = plugins.source(given), None
    if source.origin == "upstream":
        if (upstream := read_config(plugins.home).upstreams.get(source.name)) is None:
            raise InvalidInput(f"there is no [upstreams.{source.name}] in config.toml")
        offers = [
            validate(PluginOffer, {"kind": "tool", "name": name, "upstream_tool": each["tool"]}).changed(
                description=each["description"], parameters=each["parameters"]
            )
            for name, each in upstream_actions(source.name, upstream).items()
        ]
    enabled = plugins.enable(source, offers)
    _tell_the_hub(plugins.home)
    return enabled


def _tell_the_hub(home: Home) -> None:
    """Have a running hub reload its plugins, and warn if the policy names something that is now gone."""
    from keryx.app.gate import build_gate
    from keryx.sandbox.sandbox import Sandbox

    if running_hub(home) and not (client := Client("admin")).token:
        client.call(PLUGINS_RELOAD)
    config = read_config(home)
    for problem in build_gate(home, config, Sandbox(home, config)).problems():
        note(f"Warning: until this is fixed, actions are denied. {problem}")


def _summary(enabled: Plugin) -> str:
    def use_of(offer: PluginOffer) -> str:
        if offer.kind in ("tool", "actuator"):
            return tool_name(enabled.name, offer.name) + (" (read only)" if offer.read_only else " (passes the gate)")
        return f"{enabled.name}.{offer.name} {' '.join(offer.events)}".strip()

    return "\n".join([f"{enabled.name} is enabled.", *(f"  {each.kind:9} {use_of(each)}" for each in enabled.offers)])
