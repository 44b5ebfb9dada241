"""The command that adds Keryx to an MCP client."""

from typing import Annotated

from cyclopts import Parameter

from keryx.app.connect.clients import ClientName
from keryx.cli.output import AsJson, note, print_json, print_text, unlocked
from keryx.core.display import inert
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
        only_print: Show what would be added. Nothing is written, and no token is made.
    """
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
