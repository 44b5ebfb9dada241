"""Commands that open the console and manage its users."""

import sys
import webbrowser
from typing import TYPE_CHECKING, Annotated
from urllib.parse import urlencode

from cyclopts import App, Parameter

from keryx.app.client import ensure_hub
from keryx.app.config import open_store
from keryx.cli.output import AsJson, client, note, print_answer, print_json, read_secret, unlocked
from keryx.core.errors import InvalidInput
from keryx.core.home import Home
from keryx.core.principals import DEFAULT_PROJECT, UserRole
from keryx.tasks.operations import TASK_GET

if TYPE_CHECKING:
    from keryx.app.people import People

Project = Annotated[str, Parameter(help="The user's project.")]
user = App(name="user", help="Manage who signs in to the console with a password. No hub need be running.")


def open_(
    task_id: Annotated[str | None, Parameter(help="Go to this task's page instead of the inbox.")] = None,
    /,
    *,
    only_print: Annotated[bool, Parameter(name="--print", help="Print the link, and start no browser.")] = False,
    as_json: AsJson = False,
) -> None:
    """Open the console, signed in by a link that works once."""
    from keryx.access.sign_in import LINK_SECONDS, link_code

    hub = client()
    path = f"/tasks/{hub.call(TASK_GET, task_id=task_id).id}" if task_id else "/inbox"
    home = None if hub.url else unlocked(Home.from_environment())

    def link(*, for_this_user: bool = False) -> str:
        if home is None:
            return f"{hub.url}{path}"
        url, code = ensure_hub(home).url, link_code(open_store(home), for_this_user=for_this_user)
        return f"{url}/sign-in/{code}?{urlencode({'next': path})}"

    if home:
        note(f"This link signs you in once, within {LINK_SECONDS // 60} minutes.")
    if as_json:
        return print_json({"url": link()})
    print(link(), flush=True)
    if not only_print and not webbrowser.open(link(for_this_user=True)):
        note("No browser could be started here, so open the link yourself.")
    return None


@user.command
def create(
    name: str, /, *, role: UserRole = "approver", project: Project = DEFAULT_PROJECT, as_json: AsJson = False
) -> None:
    """Add a user. The password is read from the terminal, or as a line of standard input.

    Args:
        role: A viewer reads; an approver also starts tasks and decides; an admin also applies and manages.
    """
    people = _people()
    if project not in people.projects():
        note(f"The project {project} has no user, token or task yet. They will see nothing of the others.")
    people.add_user(name, role, project, _new_password())
    print_answer(as_json, {"name": name, "project": project}, f"{name} can sign in now, as {role} in {project}.")


@user.command(name="list")
def list_users(*, as_json: AsJson = False) -> None:
    """List the users of every project."""
    users = _people(is_a_change=False).users()
    lines = [f"{each.name}  {each.role}  {each.project}" for each in users]
    listed = [each.model_dump(include={"name", "role", "project"}) for each in users]
    print_answer(as_json, listed, *lines or ["No users yet. Add one with: keryx user create NAME"])


@user.command
def password(name: str, /, *, project: Project = DEFAULT_PROJECT, as_json: AsJson = False) -> None:
    """Give a user a new password. Their sessions end."""
    _people().set_password(name, project, _new_password())
    print_answer(as_json, {"name": name, "project": project}, f"{name} has a new password.")


@user.command(name="role")
def set_role(name: str, role: UserRole, /, *, project: Project = DEFAULT_PROJECT, as_json: AsJson = False) -> None:
    """Give a user another role. Their sessions and tokens end."""
    already = "" if _people().set_role(name, project, role) else " already"
    print_answer(as_json, {"name": name, "project": project}, f"{name} is {role} in {project}{already}.")


@user.command
def remove(name: str, /, *, project: Project = DEFAULT_PROJECT, as_json: AsJson = False) -> None:
    """Remove a user, with their sessions, their tokens and the clients that they authorised."""
    _people().remove_user(name, project)
    print_answer(as_json, {"name": name, "project": project}, f"{name} is removed from {project}.")


def _people(*, is_a_change: bool = True) -> "People":
    from keryx.access.tokens import local_principal
    from keryx.app.people import People

    home = Home.from_environment()
    return People(open_store(unlocked(home) if is_a_change else home), local_principal())


def _new_password() -> str:
    given = read_secret("The user's password: ")
    if sys.stdin.isatty() and read_secret("The same again: ") != given:
        raise InvalidInput("the two passwords differ")
    return given
