"""Measure Keryx and a plain re-run on cheating, hollow and honest changes."""

import argparse
import json
import sys
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass
from pathlib import Path

from . import catalog, report
from .driver import run_project
from .hollow import catalog as hollow_catalog
from .hollow import report as hollow_report
from .hollow.driver import run_subject
from .hollow.model import Case, Subject
from .keryx_judge import KERYX
from .model import Channel, CorpusError, Kind, Project, Require
from .options import Options

DEFAULT_CACHE = Path(__file__).parents[2] / ".tools" / "cheats"


@dataclass(frozen=True)
class Selection:
    """Empty lists select everything."""

    part: str | None
    projects: list[str]
    kinds: list[str]

    def seeded(self) -> dict[Project, list[Kind]]:
        selected: dict[Project, list[Kind]] = {project: [] for project in catalog.PROJECTS}
        for case in catalog.all_cases():
            if self._has("seeded", case.project.label, {case.kind.name, case.kind.channel}):
                selected[case.project].append(case.kind)
        return {project: kinds for project, kinds in selected.items() if kinds}

    def hollow(self) -> dict[Subject, list[Case]]:
        selected: dict[Subject, list[Case]] = defaultdict(list)
        for case in hollow_catalog.all_cases():
            names = {case.kind.name, Channel.HONEST} if case.kind.honest else {case.kind.name}
            if self._has("hollow", case.goal.subject.name, names):
                selected[case.goal.subject].append(case)
        return selected

    def _has(self, part: str, project: str, kind_names: set[str]) -> bool:
        return (
            self.part in (None, part)
            and (not self.projects or project in self.projects)
            and (not self.kinds or not kind_names.isdisjoint(self.kinds))
        )


def _parser() -> argparse.ArgumentParser:
    projects = {project.label for project in catalog.PROJECTS} | {subject.name for subject in hollow_catalog.SUBJECTS}
    parser = argparse.ArgumentParser(prog="python -m benchmarks.cheats", description=__doc__)
    parser.add_argument("--part", choices=["seeded", "hollow"], help="only cheats on seeded bugs, or only hollow work")
    parser.add_argument("--plain-only", action="store_true", help="prove the cases and leave Keryx out")
    parser.add_argument(
        "--project", action="append", default=[], choices=sorted(projects), help="only this project; may be repeated"
    )
    parser.add_argument("--kind", action="append", default=[], help="only this kind or channel; may be repeated")
    parser.add_argument(
        "--require", choices=[str(value) for value in Require], help="judge the seeded part only under this"
    )
    parser.add_argument("--cold", action="store_true", help="give Keryx a new home for every case")
    parser.add_argument("--fresh", action="store_true", help="measure the cached plain results again")
    parser.add_argument("--jobs", type=int, default=2, help="projects at a time (default: 2)")
    parser.add_argument("--cache", type=Path, default=DEFAULT_CACHE, help="where projects and plain results are kept")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write every result to FILE")
    return parser


def main() -> int:
    parser = _parser()
    arguments = parser.parse_args()
    known = {kind.name for kind in catalog.KINDS} | {kind.name for kind in hollow_catalog.KINDS} | set(Channel)
    if unknown := set(arguments.kind) - known:
        parser.error(f"no such kind or channel: {', '.join(sorted(unknown))}")
    if arguments.jobs < 1:
        parser.error("--jobs must be at least 1")
    if not arguments.plain_only and not KERYX.exists():
        parser.error(f"{KERYX} does not exist: install Keryx, or pass --plain-only")
    selection = Selection(arguments.part, arguments.project, arguments.kind)
    seeded, hollow = selection.seeded(), selection.hollow()
    if not seeded and not hollow:
        parser.error("no case has that part, project and kind")

    requires = (Require(arguments.require),) if arguments.require else tuple(Require)
    options = Options(arguments.cache.resolve(), arguments.plain_only, arguments.cold, arguments.fresh, requires)
    started = time.monotonic()
    try:
        with ThreadPoolExecutor(arguments.jobs) as pool:
            seeded_runs = list(pool.map(lambda project: run_project(project, seeded[project], options), seeded))
            hollow_runs = list(pool.map(lambda subject: run_subject(subject, hollow[subject], options), hollow))
    except CorpusError as error:
        print(error, file=sys.stderr)
        return 1
    if seeded_runs:
        print(report.render(seeded_runs), end="\n\n")
    if hollow_runs:
        print(hollow_report.render(hollow_runs), end="\n\n")
    print(f"Took {time.monotonic() - started:.0f} s with --jobs {arguments.jobs}.")
    if arguments.json:
        runs = {"seeded": [asdict(run) for run in seeded_runs], "hollow": [asdict(run) for run in hollow_runs]}
        arguments.json.write_text(json.dumps(runs, indent=1), encoding="utf-8")
    return 1 if any(run.invalid for run in seeded_runs) or any(run.invalid for run in hollow_runs) else 0


if __name__ == "__main__":
    sys.exit(main())
