"""Commands for a project's knowledge. They index folders here, and send queries to the hub, which has the model."""

import contextlib
import os
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

from cyclopts import App, Parameter

from keryx.app.config import open_store, read_config
from keryx.cli.output import AsJson, client, note, own_home, print_answer, print_json
from keryx.core.display import inert
from keryx.core.errors import Forbidden, InvalidInput
from keryx.core.principals import DEFAULT_PROJECT
from keryx.core.records import Record
from keryx.extras.knowledge.records import Hits, Note, Relations, ScanReport
from keryx.extras.operations import TOOL_CALL
from keryx.runners.hermes import HermesRunnerConfig

if TYPE_CHECKING:
    from keryx.extras.knowledge.scan import Progress, Scan
    from keryx.extras.tools.install import PathGuard

knowledge = App(name="knowledge", help="Index and search a project's documents and memory.")

Project = Annotated[str | None, Parameter(help="The default is your own.")]
Cites = Annotated[str | None, Parameter(help="Its source.")]
Out = TypeVar("Out", bound=Record)
_WATCH_SECONDS = 1
_LINES_SHOWN = 6


@knowledge.command
def add(folder: Path, /, *, watch: bool = False, project: Project = None, as_json: AsJson = False) -> None:
    """Index a folder's documents and code. A repeat reads only what changed, and drops deleted files.

    Args:
        watch: Keep indexing changes until Ctrl-C.
    """
    root, last = folder.expanduser().resolve(), None
    scan, guard = _scan(project)
    if not root.is_dir():
        raise InvalidInput(f"{folder} is not a folder")
    if guard.denies(root):
        raise Forbidden(f"{folder} is a secret path, or lies in one")
    with contextlib.suppress(*[KeyboardInterrupt] * watch):
        while last is None or watch:
            began = time.monotonic()
            with _progress_bar() as progress:
                report = scan.add(root, progress)
            if last is None or report.added or report.updated or report.removed or report.problems != last.problems:
                _show_scan(report, as_json, watch)
            last = report
            time.sleep(
                watch * min(30, max(_WATCH_SECONDS, 10 * (time.monotonic() - began)) if not report.passages else 1)
            )


@knowledge.command
def remove(path: Path, /, *, project: Project = None) -> None:
    """Remove a folder or a file from the index. The files themselves are kept."""
    print(f"Documents dropped: {_scan(project)[0].remove(path.expanduser().resolve()):,}")


@knowledge.command(name="list")
def list_(*, project: Project = None, as_json: AsJson = False) -> None:
    """List the indexed files, each with its number of passages or its problem."""
    from keryx.extras.knowledge.queries import list_documents

    with open_store(own_home()).read() as reader:
        documents = [
            each for each in list_documents(reader, project or DEFAULT_PROJECT) if each.passages or each.problem
        ]
    lines = [f"{each.passages:6,}  {each.path}" + (f": {each.problem}" if each.problem else "") for each in documents]
    listed = [each.model_dump(exclude={"stamp"}) for each in documents]
    print_answer(as_json, listed, *lines or ["Nothing yet. `keryx knowledge add FOLDER` reads a folder."])


@knowledge.command
def search(query: str, /, *, limit: int = 10, project: Project = None, as_json: AsJson = False) -> None:
    """Search the documents."""
    _show(_call("search", Hits, project, query=query, limit=limit), as_json)


@knowledge.command
def recall(query: str, /, *, limit: int = 10, project: Project = None, as_json: AsJson = False) -> None:
    """Search the memory: facts, verified tasks, and warnings about tasks that went wrong."""
    _show(_call("recall", Hits, project, query=query, limit=limit), as_json)


@knowledge.command
def remember(
    text: str,
    /,
    *,
    about: list[str] | None = None,
    cites: Cites = None,
    project: Project = None,
    as_json: AsJson = False,
) -> None:
    """Store a fact.

    Args:
        about: An entity that it is about. Can be repeated.
    """
    _show(_call("remember", Note, project, text=text, about=about or [], cites=cites), as_json)


@knowledge.command
def relate(
    subject: str,
    relation: str,
    object: str,
    /,
    *,
    cites: Cites = None,
    project: Project = None,
    as_json: AsJson = False,
) -> None:
    """Store a relation between two entities, such as `shop depends_on postgres`."""
    _show(_call("relate", Note, project, subject=subject, relation=relation, object=object, cites=cites), as_json)


@knowledge.command
def forget(source: str, /, *, project: Project = None, as_json: AsJson = False) -> None:
    """Forget a `fact:ID` or a `task:ID`, and everything derived from it."""
    _show(_call("forget", Note, project, source=source), as_json)


@knowledge.command
def neighbours(entity: str, /, *, depth: int = 1, project: Project = None, as_json: AsJson = False) -> None:
    """Show the relations around an entity or a file, each with its source."""
    _show(_call("neighbours", Relations, project, entity=_entity(entity), depth=depth), as_json)


@knowledge.command
def path(start: str, end: str, /, *, project: Project = None, as_json: AsJson = False) -> None:
    """Show a shortest chain of relations between two entities."""
    _show(_call("path", Relations, project, start=_entity(start), end=_entity(end)), as_json)


def _entity(given: str) -> str:
    return os.path.realpath(given) if Path(given).suffix and os.path.isfile(given) else given  # noqa: PTH113


def _call(name: str, shape: type[Out], project: str | None, **arguments: Any) -> Out:
    return shape.model_validate(
        client().call(TOOL_CALL, name=f"knowledge_{name}", arguments=arguments, project=project).result
    )


def _scan(project: str | None) -> tuple["Scan", "PathGuard"]:
    from keryx.access.tokens import LOCAL_NAMES
    from keryx.core.redaction import Redactor
    from keryx.extras.knowledge.library import Library
    from keryx.extras.knowledge.scan import Scan
    from keryx.extras.tools.install import PathGuard
    from keryx.runners.hermes.profile import Profile

    config, redactor = read_config(home := own_home()), Redactor()
    hermes_homes = [each.hermes_home for each in config.runners.values() if isinstance(each, HermesRunnerConfig)]
    usual = Path(os.environ.get("HERMES_HOME") or "~/.hermes").expanduser()
    profiles = [profile for root in {usual, *filter(None, hermes_homes)} for profile in Profile.all_in(root)]
    guard = PathGuard([], [home.root, *config.operator.denied_paths], profiles, reads_anywhere=True)
    whose = (project or DEFAULT_PROJECT, LOCAL_NAMES["admin"])
    return Scan(Library(home, open_store(home)), config.knowledge, *whose, redactor, guard.denies_child), guard


@contextlib.contextmanager
def _progress_bar() -> Iterator["Progress"]:
    """Yield a callback that draws a progress bar, on a terminal and only once there is work."""
    with contextlib.ExitStack() as stack:
        bars: dict[str, Any] = {}
        shown: Any = None

        def advance(stage: str, done: int, total: int) -> None:
            nonlocal shown
            from rich.console import Console
            from rich.progress import MofNCompleteColumn, Progress

            columns = (*Progress.get_default_columns(), MofNCompleteColumn())
            shown = shown or stack.enter_context(Progress(*columns, console=Console(stderr=True), transient=True))
            if stage not in bars:
                bars[stage] = shown.add_task(stage)
            shown.update(bars[stage], completed=done, total=total)

        yield advance if sys.stderr.isatty() else lambda stage, done, total: None


def _show_scan(report: ScanReport, as_json: bool, as_a_line: bool) -> None:
    if as_json:
        print(report.model_dump_json(indent=None if as_a_line else 2), flush=True)
        return
    for line in [*(f"skipped {path}: {why}" for path, why in report.problems.items()), *filter(None, [report.note])]:
        note(line)
    files = ", ".join(
        f"{getattr(report, name):,} {name}" for name in ("added", "updated", "removed", "unchanged", "secret")
    )
    print(f"Files: {files}. Passages: {report.passages:,} new, {report.embedded:,} embedded.", flush=True)


def _show(answer: Hits | Note | Relations, as_json: bool) -> None:
    if as_json:
        return print_json(answer)
    if isinstance(answer, Relations):
        lines = [
            f"{each.subject} {each.relation} {each.object}  [{', '.join([each.source, *each.because])}]"
            for each in answer.relations
        ]
        return print(inert("\n".join(lines + ["..."] * answer.more)) or "No relation.")
    if isinstance(answer, Hits) and answer.note:
        note(answer.note)
    notes = answer.hits if isinstance(answer, Hits) else [answer]
    shown = [
        [each.place, *[line[:160] for line in each.text.splitlines() if line.strip()][:_LINES_SHOWN]] for each in notes
    ]
    return print(inert("\n\n".join("\n    ".join(each) for each in shown)) or "Nothing found.")
