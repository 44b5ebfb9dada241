"""What commands share: common flags, exit statuses, printing, and the client of the hub."""

import getpass
import json
import sys
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter

from keryx.core.display import inert
from keryx.core.errors import InvalidInput
from keryx.core.home import Home
from keryx.core.records import Verdict, printable

if TYPE_CHECKING:  # every command loads this module, and some need no client
    from keryx.app.client import Client

EXIT_OF_VERDICT: dict[Verdict, int] = {"verified": 0, "refuted": 1, "unproven": 3}
EXIT_USAGE, EXIT_FAILED, EXIT_STILL_GOING = 2, 4, 5
AsJson = Annotated[bool, Parameter(name="--json", help="Print JSON, and nothing else, on standard output.")]
AsCsv = Annotated[bool, Parameter(name="--csv", help="Print CSV, with spreadsheet formulas escaped.")]
Repeated = Annotated[list[str] | None, Parameter(allow_leading_hyphen=True, json_list=False)]
Follow = Annotated[bool, Parameter(alias="-f", help="Keep printing new entries, even if the hub restarts.")]
Limit = Annotated[int, Parameter(alias="-n", help="How many to show.")]


def require_one_format(as_csv: bool, as_json: bool) -> None:
    if as_csv and as_json:
        raise InvalidInput("give --csv or --json, not both")


def print_json(value: object) -> None:
    """Print a JSON value. A record may stand anywhere in it."""
    print(json.dumps(value, indent=2, default=lambda record: record.model_dump(mode="json")))


def print_answer(as_json: bool, value: object, *lines: str) -> None:
    """Print a command's answer: `value` with --json, and otherwise the lines."""
    print_json(value) if as_json else print(inert("\n".join(lines)))


def print_text(text: str) -> None:
    """Print text as it is, except that a terminal gets no control characters."""
    sys.stdout.write(inert(text) if sys.stdout.isatty() else text)


def note(text: str) -> None:
    print(inert(text), file=sys.stderr)


def fail(code: str, message: str, status: int, as_json: bool) -> int:
    note(f"keryx: {' '.join(message.splitlines())}")
    if as_json:
        print_json({"error": {"code": code, "message": printable(message)}})
    return status


def client(passphrase: str | None = None) -> "Client":
    from keryx.app.client import Client

    return Client("admin", passphrase)


def own_home() -> Home:
    if client().url:
        raise InvalidInput("KERYX_URL names another hub, and this command works only on the hub's own machine")
    return Home.from_environment()


def deciding_client() -> "Client":
    return client() if client().token else client(ask_passphrase(Home.from_environment()))


def ask_passphrase(home: Home) -> str | None:
    """Ask for the passphrase, or return None if none is set."""
    return read_secret("Keryx passphrase: ") if home.passphrase.exists() else None


def read_secret(prompt: str) -> str:
    """Read from the terminal or standard input. A flag or a variable would be visible to agents."""
    return getpass.getpass(prompt) if sys.stdin.isatty() else sys.stdin.readline().rstrip("\r\n")


def unlocked(home: Home) -> Home:
    """Return the home, once its passphrase has been given, if it has one."""
    from keryx.access.sign_in import check_passphrase

    check_passphrase(home, ask_passphrase(home))
    return home
