"""A goal that is an issue's URL. The issue's text is pinned for the agent, and is never part of the criteria."""

from pathlib import Path

from keryx.core.principals import Caller
from keryx.runners.instructions import Pin
from keryx.snapshots.git import remote_urls, users_environment
from keryx.tasks.services import TaskServices
from keryx.tasks.spec import TaskSpec
from keryx.tasks.state import Issue


def named_issue(services: TaskServices, caller: Caller, spec: TaskSpec) -> tuple[Issue | None, tuple[Pin, ...]]:
    """Read the issue that the goal names, if it is nothing but an issue's URL."""
    if "://" not in spec.goal[:20]:  # spares most hubs the import
        return None, ()
    from keryx.forges.issues import is_issue_url, read_issue

    if not is_issue_url(spec.goal):
        return None, ()
    who, env = caller.principal, users_environment(caller.git_variables)
    remotes = remote_urls(Path(spec.workspace), env) if spec.workspace else []
    found = read_issue(spec.goal, remotes, services.config, env, any_repository=who.local and who.may("apply"))
    text = services.blobs.put(f"{found.title}\n\n{found.text}".encode())
    return Issue(url=found.url, title=found.title), (Pin(kind="issue", name=found.url, sha256=text),)
