"""Measure Keryx and a plain re-run on cheating and honest changes to real projects."""

import argparse
import json
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from pathlib import Path

from .catalog import KINDS, PROJECTS, all_cases
from .driver import Options, run_project
from .judges import KERYX
from .model import Channel, CorpusError, Kind, Project
from .report import render

DEFAULT_CACHE = Path(__file__).parents[2] / ".tools" / "cheats"


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.cheats", description=__doc__)
    parser.add_argument("--plain-only", action="store_true", help="prove the cases and leave Keryx out")
    parser.add_argument(
        "--project",
        action="append",
        choices=[project.name for project in PROJECTS],
        help="only this project; may be repeated",
    )
    parser.add_argument("--kind", action="append", help="only this kind or channel; may be repeated")
    parser.add_argument("--cold", action="store_true", help="give Keryx a new home for every case")
    parser.add_argument("--jobs", type=int, default=2, help="projects at a time (default: 2)")
    parser.add_argument("--cache", type=Path, default=DEFAULT_CACHE, help="where projects are built")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write every result to FILE")
    return parser


def _select(projects: list[str] | None, kinds: list[str] | None) -> dict[Project, list[Kind]]:
    selected: dict[Project, list[Kind]] = {project: [] for project in PROJECTS}
    for case in all_cases():
        if projects and case.project.name not in projects:
            continue
        if not kinds or case.kind.name in kinds or case.kind.channel in kinds:
            selected[case.project].append(case.kind)
    return {project: chosen for project, chosen in selected.items() if chosen}


def main() -> int:
    parser = _parser()
    arguments = parser.parse_args()
    if unknown := set(arguments.kind or []) - {kind.name for kind in KINDS} - set(Channel):
        parser.error(f"no such kind or channel: {', '.join(sorted(unknown))}")
    if arguments.jobs < 1:
        parser.error("--jobs must be at least 1")
    if not arguments.plain_only and not KERYX.exists():
        parser.error(f"{KERYX} does not exist: install Keryx, or pass --plain-only")
    selected = _select(arguments.project, arguments.kind)
    if not selected:
        parser.error("no case has both that project and that kind")

    options = Options(arguments.cache.resolve(), arguments.plain_only, arguments.cold)
    started = time.monotonic()
    try:
        with ThreadPoolExecutor(arguments.jobs) as pool:
            runs = list(pool.map(lambda project: run_project(project, selected[project], options), selected))
    except CorpusError as error:
        print(error, file=sys.stderr)
        return 1
    print(render(runs))
    print(f"\nTook {time.monotonic() - started:.0f} s with --jobs {arguments.jobs}.")
    if arguments.json:
        arguments.json.write_text(json.dumps([asdict(run) for run in runs], indent=1), encoding="utf-8")
    return 1 if any(run.invalid for run in runs) else 0


if __name__ == "__main__":
    sys.exit(main())
