"""The command that adds Keryx to an MCP client, or installs the guard in an agent."""

from typing import Annotated

from cyclopts import Parameter

from keryx.app.connect.clients import ClientName
from keryx.cli.output import AsJson, note, print_answer, print_json, print_text, unlocked
from keryx.core.display import inert
from keryx.core.errors import InvalidInput
from keryx.core.home import Home

_ORIGINS = {"new": "a new token", "replaced": "a new token", "kept": "the token that it had", "given": "KERYX_TOKEN"}


def connect(
    client: ClientName,
    /,
    *,
    url: str | None = None,
    project: str | None = None,
    name: str | None = None,
    profile: str | None = None,
    no_gate: bool = False,
    guard: bool = False,
    remove_guard: bool = False,
    only_print: Annotated[bool, Parameter(name="--print")] = False,
    as_json: AsJson = False,
) -> None:
    """Add Keryx to an MCP client's config, with an agent token of its own. Other entries are kept.

    Args:
        client: The client to set up.
        url: Reach the hub there over HTTP, not through `keryx mcp`. The default is $KERYX_URL.
        project: The project whose tasks the client sees.
        name: The token's name. The default is the client's, with `-http` after it for a URL.
        profile: Only this Hermes profile. The default is all.
        no_gate: Leave out the plugin that holds Hermes's dangerous commands for approval.
        guard: Install a stop hook in place of the tools, which judges the agent's own sessions. It needs no hub.
        remove_guard: Remove that hook.
        only_print: Show what would be added. Nothing is written, and no token is made.
    """
    if guard or remove_guard:
        if (guard and remove_guard) or url or project or name or no_gate or (remove_guard and only_print):
            raise InvalidInput("--guard goes only with --profile and --print, and --remove-guard only with --profile")
        _guard(client, profile, remove=remove_guard, only_print=only_print, as_json=as_json)
        return
    from keryx.app.connect.connect import ConnectRequest, connect, preview

    request = ConnectRequest(client=client, url=url, name=name, project=project, profile=profile, gate=not no_gate)
    connection = preview(request)  # a mistake in the flags is reported before the passphrase is asked for
    if not only_print:
        if not request.is_remote:
            unlocked(Home.from_environment())
        connection = connect(request)
    what, files = "Keryx and its gate" if connection.gate else "Keryx", ", ".join(connection.files)
    if as_json:
        print_json(connection)
    elif token := connection.token:
        holder = f"It is the agent `{token.name}` in the project `{token.project}`, with {_ORIGINS[token.origin]}."
        print(inert("\n".join([f"Added {what} to {files}.", holder, *connection.notes])))
    else:
        note(f"This would add {what} to {files}:")
        print_text(connection.config)


def _guard(client: ClientName, profile: str | None, *, remove: bool, only_print: bool, as_json: bool) -> None:
    from keryx.app.connect.guard import install_guard, preview_guard, remove_guard

    result = (remove_guard if remove else preview_guard if only_print else install_guard)(client, profile)
    files = ", ".join(result.files)
    if remove:
        print_answer(as_json, result, f"Removed the guard from {files}." if files else "The guard was not installed.")
    elif as_json or not only_print:
        print_answer(as_json, result, f"Added the guard to {files}.", *result.notes)
    else:
        note(f"This would add the guard to {files}:")
        print_text(result.config)
