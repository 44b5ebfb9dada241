"""Builds the command line, and turns errors into exit statuses."""

import importlib
import io
import os
import sys
import traceback
from typing import Literal

from cyclopts import App, CycloptsError, Group, Parameter, UnusedCliTokensError

from keryx import __version__
from keryx.cli.output import EXIT_FAILED, EXIT_USAGE, fail
from keryx.core.errors import InvalidInput, KeryxError, NotFound, TooLarge
from keryx.core.home import Home, naming_a_full_disk

_GROUPS: dict[str, dict[str, tuple[str, ...]]] = {
    "Tasks": {
        "run": ("run",),
        "tasks": ("task", "reply", "cancel", "recheck", "accept", "review"),
        "landing": ("land", "apply"),
        "watch": ("watch",),
        "listing": ("tasks",),
        "events": ("events",),
        "costs": ("costs",),
        "evidence": ("diff", "transcript", "logs", "evidence", "artifact"),
    },
    "Setting up": {
        "hub": ("doctor", "serve", "stop", "mcp"),
        "init": ("init",),
        "connect": ("connect",),
        "hook": ("hook",),
        "console": ("open", "user"),
        "tokens": ("token",),
        "satellites": ("satellite", "satellites"),
        "upkeep": ("import",),
        "main": ("completion", "help"),
    },
    "Deciding": {
        "actions": ("inbox", "approve", "reject", "respond", "settle", "withdraw", "dismiss", "actions", "action"),
        "gate": ("policy", "upstream", "passphrase"),
    },
    "Missions and recovery": {
        "run": ("plan",),
        "missions": ("template", "start", "why", "pause", "resume", "retry", "replan", "budget", "health", "schema"),
    },
    "Checking, with no hub": {
        "verify": ("verify",),
        "audit": ("audit",),
        "receipts": ("receipt",),
        "upkeep": ("journal",),
    },
    "More tools": {"knowledge": ("knowledge",), "plugins": ("plugin",), "tools": ("tools", "call", "undo")},
    "Upkeep": {"upkeep": ("backup", "restore", "trust-restore", "prune", "update", "db")},
}  # fmt: skip
"""The commands by help group and module."""
_EVERYDAY = (
    "init",
    "run",
    "tasks",
    "task",
    "diff",
    "land",
    "apply",
    "reply",
    "verify",
    "inbox",
    "approve",
    "open",
    "doctor",
)


def build_app(command: str = "") -> App:
    """Build the app. For one command, load only its module; for `--help`, only the everyday commands."""
    is_brief = command in ("--help", "-h")
    app = App(
        name="keryx",
        help="Hand a task to a coding agent, and get back a verdict that Keryx has checked itself.",
        help_epilogue="For all commands, run `keryx help`." if is_brief else None,
        version=__version__,
        default_parameter=Parameter(negative=()),
        result_action="return_value",
    )
    groups = {title: Group(title, sort_key=position) for position, title in enumerate(_GROUPS)}
    modules = [(title, module, names) for title, its in _GROUPS.items() for module, names in its.items()]
    modules = [each for each in modules if command in each[2]] or modules
    wanted = [(title, module, name) for title, module, names in modules for name in names]
    if is_brief:
        groups = dict.fromkeys(groups, Group("Everyday commands"))
        wanted = [each for name in _EVERYDAY for each in wanted if each[2] == name]
    for position, (title, module, name) in enumerate(wanted):
        attribute = f"{name}_" if name in ("help", "import", "open") else name.replace("-", "_")
        app.command(getattr(importlib.import_module(f"keryx.cli.{module}"), attribute), name=name)
        app[name].sort_key, app[name].group = position, groups[title]
    return app


def completion(shell: Literal["bash", "zsh", "fish"], /) -> None:
    """Print the script that completes commands and flags in a shell."""
    print(build_app().generate_completion(shell=shell))


def help_(*command: str) -> None:
    """List all commands, or describe one."""
    build_app().help_print(command)


def run_app(app: App, words: list[str]) -> int:
    as_json = "--json" in words[: words.index("--") if "--" in words else None]
    if words[:1] == ["run"] and "-" in words and "--" not in words:  # the parser would take it for an option
        words = [*words[: words.index("-")], *words[words.index("-") + 1 :], "--", "-"]
    if isinstance(sys.stdout, io.TextIOWrapper):  # an agent's text may not fit the locale
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with naming_a_full_disk(Home(Home.root_from_environment())):
            code = app(words, exit_on_error=False, print_error=False)
        sys.stdout.flush()
    except UnusedCliTokensError as error:
        extra, command = " ".join(error.unused_tokens or ()), " ".join(error.command_chain or ())
        message = f"too many arguments: {extra}. Put quotes around text with spaces, or see `keryx {command} --help`"
        code = fail("usage", message, EXIT_USAGE, as_json)
    except CycloptsError as error:
        code = fail("usage", " ".join(str(error).split()), EXIT_USAGE, as_json)
    except KeryxError as error:
        is_usage = isinstance(error, InvalidInput | NotFound | TooLarge)
        code = fail(error.code, str(error), EXIT_USAGE if is_usage else EXIT_FAILED, as_json)
    except BrokenPipeError:  # as under `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        code = EXIT_FAILED
    except OSError as error:
        code = fail("internal", str(error), EXIT_FAILED, as_json)
    except Exception as error:  # Python's own exit status, 1, would read as `refuted`
        traceback.print_exc()
        code = fail("internal", f"internal error: {error!r}", EXIT_FAILED, as_json)
    return int(code or 0)
