"""Commands that steer missions, set budgets, and say what holds work up."""

import json
import re
from importlib import resources
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from keryx.app.client import ensure_hub
from keryx.app.operations import HUB_STATUS
from keryx.cli.output import AsJson, client, deciding_client, note, print_answer, print_json
from keryx.cli.task_file import task_file_schema
from keryx.cli.watch import Detach, Wait, follow_or_detach, show
from keryx.core.errors import InvalidInput
from keryx.core.home import Home
from keryx.missions.operations import TASK_REPLAN, TASK_START
from keryx.satellites.operations import FLEET_LIST
from keryx.tasks.operations import HEALTH, PROJECT_BUDGET, TASK_BUDGET, TASK_PAUSE, TASK_RESUME, TASK_RETRY, TASK_WHY

_TEMPLATES = resources.files("keryx.cli") / "templates"
_EXIT_OF_HEALTH = {"green": 0, "red": 1, "yellow": 3}


def start(task_id: str, /, *, detach: Detach = False, wait: Wait = None, as_json: AsJson = False) -> int:
    """Start a drafted mission, on its workspace as it is now."""
    return follow_or_detach(client().call(TASK_START, task_id=task_id), detach, wait, as_json, is_new=False)


def pause(task_id: str, /, *, as_json: AsJson = False) -> None:
    """Pause a task or a mission. Running attempts finish, and no new ones start."""
    show(client().call(TASK_PAUSE, task_id=task_id), as_json)


def resume(task_id: str, /, *, as_json: AsJson = False) -> None:
    """Continue now: after a pause, a raised budget or an unanswered question, or despite a runner's back-off."""
    show(client().call(TASK_RESUME, task_id=task_id), as_json)


def retry(
    task_id: str, step: str | None = None, /, *, detach: Detach = False, wait: Wait = None, as_json: AsJson = False
) -> int:
    """Give a task, or a mission's stopped steps, fresh attempts. Steps that are done are not redone.

    Args:
        step: Only this step of the mission.
    """
    queued = client().call(TASK_RETRY, task_id=task_id, step=step)
    return follow_or_detach(queued, detach, wait, as_json, is_new=False)


def replan(task_id: str, /, *, detach: Detach = False, wait: Wait = None, as_json: AsJson = False) -> int:
    """Have a refuted mission's runner add steps before the failed one. It works once, and keeps every check."""
    return follow_or_detach(client().call(TASK_REPLAN, task_id=task_id), detach, wait, as_json, is_new=False)


def budget(
    task_id: str | None = None,
    /,
    *,
    project: str | None = None,
    usd: float | None = None,
    tokens: int | None = None,
    minutes: float | None = None,
    allow_unknown: bool = False,
    as_json: AsJson = False,
) -> None:
    """Set new limits for a task or a mission, or raise a project's. Work that the old limits held continues.

    Args:
        project: A project with a budget in config.toml, in place of a task.
        usd: The new total in dollars, including what is already spent.
        tokens: The same in tokens.
        minutes: The same in minutes of attempts.
        allow_unknown: Continue work whose cost is not reported, and count only what is known.
    """
    if (task_id is None) == (project is None):
        raise InvalidInput("give a task's id, or --project")
    limits = {"usd": usd, "tokens": tokens, "minutes": minutes, "allow_unknown": allow_unknown}
    if task_id:
        return show(deciding_client().call(TASK_BUDGET, task_id=task_id, **limits), as_json)
    raised = deciding_client().call(PROJECT_BUDGET, project=project, **limits)
    until = f", until this {raised.per} ends" if raised.per else ""
    return print_answer(as_json, raised, f"The budget of {project} is now {raised.describe()}{until}.")


def why(task_id: str, /, *, as_json: AsJson = False) -> None:
    """Say what a task or a mission is waiting for, or why it stopped, and what would help."""
    found = client().call(TASK_WHY, task_id=task_id)
    if as_json:
        return print_json(found)
    from keryx.cli.render_status import show_health, show_placement

    show_health(found, f"task {found.task_id} is {found.status}", found.task_id)
    return show_placement(found.placement) if found.placement else None


def health(*, as_json: AsJson = False) -> int:
    """Show whether all work is green, yellow or red, with the reasons. Exits 0, 3 or 1."""
    found = client().call(HEALTH)
    if as_json:
        print_json(found)
    else:
        from keryx.cli.render import show_rows
        from keryx.cli.render_status import show_health

        show_health(found, "" if found.reasons else "nothing is held up")
        show_rows(_about_the_hub())
    return _EXIT_OF_HEALTH[found.health]


def _about_the_hub() -> list[tuple[str, str]]:
    hub, satellites = client().call(HUB_STATUS), client().call(FLEET_LIST).satellites
    url = client().url or ensure_hub(Home.from_environment()).url
    rows = [("hub", f"Keryx {hub.version} at {url}, {'with' if hub.sandbox else 'without'} a sandbox")]
    healthy = sum(each.health == "healthy" for each in satellites)
    return rows + [("machines", f"{healthy} of {len(satellites)} satellites are connected")] * bool(satellites)


def template(name: Annotated[str | None, Parameter(help="Without it, they are listed.")] = None, /) -> None:
    """Print a mission file to start from, with the current project's own tests as its checks."""
    texts = {each.name.removesuffix(".yaml"): each.read_text("utf-8") for each in _TEMPLATES.iterdir()}
    if name is None:
        for known, text in sorted(texts.items()):
            print(f"{known:16}{text.splitlines()[0].removeprefix('# ')}")
        note("\nkeryx template NAME > mission.yaml")
    elif name in texts:
        print(_with_own_tests(texts[name]), end="")
    else:
        raise InvalidInput(f"there is no template `{name[:80]}`; there is: {', '.join(sorted(texts))}")


def _with_own_tests(text: str) -> str:
    """Put the current project's test commands in place of `make test`."""
    from keryx.cli.verify import local_resources
    from keryx.verify.project_settings import commands_at

    if "make test" not in text:
        return text
    if not (commands := commands_at(local_resources(), Path.cwd())):
        note("No tests were found here. Replace `make test` with the command that runs yours.")
        return text
    return re.sub(r"checks: make test\b.*", lambda _: f"checks: {json.dumps(commands, ensure_ascii=False)}", text)


def schema() -> None:
    """Print the JSON Schema of a task or mission file."""
    print_json(task_file_schema())
