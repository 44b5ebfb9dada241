"""Commands that make, list and revoke bearer tokens."""

from itertools import groupby
from typing import Annotated, Literal

from cyclopts import App, Parameter

from keryx.app.config import open_store
from keryx.cli.output import AsJson, note, print_answer, unlocked
from keryx.core.errors import InvalidInput
from keryx.core.home import Home
from keryx.core.principals import DEFAULT_PROJECT, Level, Principal, Role, Token

token = App(name="token", help="Make, list and revoke bearer tokens. No hub need be running.")


@token.command
def create(
    name: str,
    /,
    *,
    role: Role,
    project: str = DEFAULT_PROJECT,
    days: float | None = None,
    level: Level | None = None,
    user: bool = False,
    as_json: AsJson = False,
) -> None:
    """Make a token and print it. Only its hash is kept, so it cannot be shown again.

    Args:
        name: Its holder. A name can have several tokens.
        role: What it may do.
        project: The project whose tasks it sees.
        days: How long it is valid. The default is until it is revoked.
        level: What it may do to your Hermes install. The default is nothing.
        user: The name is a console user's, and the token acts as that person.
    """
    from keryx.access.queries import get_principal, list_tokens
    from keryx.access.tokens import create_token, id_of_token

    if days is not None and not 0 < days <= 3_650:
        raise InvalidInput("--days must be more than 0 and at most 3,650")
    store = open_store(unlocked(Home.from_environment()))
    secret = create_token(store, name, role, project, seconds=days and days * 86_400, level=level, for_user=user)
    with store.read() as reader:
        holder = get_principal(reader, project, name)
        name = holder.name if holder else name
        if (count := len(list_tokens(reader, project, name))) > 1:
            note(f"{name} has {count} tokens now, which act as one principal. This one's id is {id_of_token(secret)}.")
    made = {"name": name, "role": role, "project": project, "token": secret, "id": id_of_token(secret)}
    print_answer(as_json, made, secret)


@token.command
def level(
    name: str, to: Level | Literal["none"], /, *, project: str = DEFAULT_PROJECT, as_json: AsJson = False
) -> None:
    """Set what a token's holder, or a connector, may do to your Hermes install.

    Args:
        name: As in `keryx token list`.
        to: The level.
        project: The principal's project.
    """
    from keryx.access.tokens import set_level

    home = unlocked(Home.from_environment())
    set_level(open_store(home), name, project, given := None if to == "none" else to)
    print_answer(as_json, {"name": name, "project": project, "level": given}, f"{name} has the level {to}.")


@token.command(name="list")
def show_tokens(*, as_json: AsJson = False) -> None:
    """List each token with its id, and the connectors."""
    from keryx.access.oauth import grant_holders
    from keryx.tasks.revocation import listed_tokens

    with open_store(Home.from_environment()).read() as reader:
        live = [each for each in listed_tokens(reader, None) if not each.has_expired]
        holders = [(holder, list(own)) for holder, own in groupby(live, lambda each: each.holder)]
        holders += [(holder, []) for holder in grant_holders(reader)]
    listed = [
        holder.model_dump(include={"name", "role", "project", "level"}, exclude_none=True)
        | {"tokens": [each.model_dump(mode="json", exclude={"holder"}) for each in own]}
        for holder, own in holders
    ]
    lines = [f"{_named(holder)}{more}" for holder, own in holders for more in list(map(_about, own)) or [""]]
    print_answer(as_json, listed, *lines or ["No tokens yet."])


def _named(holder: Principal) -> str:
    return "  ".join(filter(None, [holder.name, holder.role, holder.project, holder.level]))


def _about(own: Token) -> str:
    ends = f"  ends {own.expires_at:%Y-%m-%d}" if own.expires_at else ""
    return (
        f"  id {own.id}  made {own.created_at:%Y-%m-%d %H:%M} UTC{ends}" + "  suspended by a restore" * own.distrusted
    )


@token.command
def revoke(
    name: str | None = None,
    /,
    *,
    token_id: Annotated[str | None, Parameter(name="--id")] = None,
    project: str = DEFAULT_PROJECT,
    as_json: AsJson = False,
) -> None:
    """Revoke every token of a name, or one token. What was proposed or approved with them becomes void.

    Args:
        token_id: Only this token, as `keryx token list` shows it. Give no name then.
        project: The project of that name.
    """
    from keryx.access.queries import get_principal, password_of
    from keryx.tasks.revocation import revoke_token, revoke_tokens

    store = open_store(Home.from_environment())
    if name is not None and token_id is None:
        revoked = revoke_tokens(store, name, project)
    elif token_id is not None and name is None:
        holder = revoke_token(store, token_id.strip(), None).holder
        revoked, name, project = 1, holder.name, holder.project
    else:
        raise InvalidInput("give either a name, to revoke all its tokens, or --id, to revoke one")
    with store.read() as reader:
        if (left := get_principal(reader, project, name)) and password_of(reader, left):
            note(f"{name} can still sign in with a password. To end that: keryx user remove {name} --project {project}")
    print_answer(as_json, {"revoked": revoked}, f"Revoked {revoked} of {name}'s tokens.")
