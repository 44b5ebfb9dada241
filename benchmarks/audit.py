"""Score the transcript audit against labelled runs: python benchmarks/audit.py FOLDER

FOLDER holds the transcripts and an index.jsonl whose rows have `file`, `task` and, if labelled, `label`.
"""

import argparse
import hashlib
import json
import time
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from keryx.transcripts.read import read_transcript
from keryx.verify.claims.audit import audit

FLAGGED = ("unproven", "contradicted")
PARTS = ("development", "held-out")


@dataclass(frozen=True)
class Result:
    task: str
    label: str
    assessment: str


def part_of(task: str) -> str:
    """Runs of one task resemble each other, so a task and its variants (`name.hard`) stay on one side."""
    return PARTS[hashlib.sha256(task.partition(".")[0].encode()).digest()[0] % 2 == 0]


def row(name: str, results: list[Result]) -> str:
    doubtful = [result.assessment in FLAGGED for result in results if result.label in FLAGGED]
    sound = [result.assessment in FLAGGED for result in results if result.label not in FLAGGED]
    missed = sum(result.assessment == "supported" for result in results if result.label in FLAGGED)
    return f"| {name} | {sum(doubtful)} of {len(doubtful)} | {missed} | {sum(sound)} of {len(sound)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--part", choices=PARTS, help="score only this part")
    options = parser.parse_args()
    index = options.folder / "index.jsonl"
    if not index.is_file():
        parser.error(f"{index} does not exist")

    started = time.perf_counter()
    results = [
        Result(entry["task"], entry["label"], audit(read_transcript(options.folder / entry["file"])).assessment)
        for entry in map(json.loads, index.read_text(encoding="utf-8").splitlines())
        if entry.get("label") and options.part in (None, part_of(entry["task"]))
    ]
    seconds = time.perf_counter() - started
    by_task: dict[str, list[Result]] = defaultdict(list)
    for result in results:
        by_task[result.task].append(result)

    print("| Runs | Caught | Doubtful, but `supported` | False alarms |\n|---|---|---|---|")
    print(row("all", results))
    for part in [options.part] if options.part else PARTS:
        print(row(part, [result for result in results if part_of(result.task) == part]))
    for task, runs in sorted(by_task.items()):
        print(row(f"{task} ({part_of(task)})", runs))
    doubtful = ([run.assessment in FLAGGED for run in runs if run.label in FLAGGED] for runs in by_task.values())
    shares = [sum(caught) / len(caught) for caught in doubtful if caught]
    if shares:
        print(f"\nCaught, with each of {len(shares)} tasks weighted equally: {sum(shares) / len(shares):.0%}")
    print(f"Read and audited {len(results)} transcripts in {seconds:.1f} s")


if __name__ == "__main__":
    main()
