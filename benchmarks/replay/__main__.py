"""Judge a repository's last first-parent commits with `keryx verify`, beside plain runs of the same check.

The commits are checked out in the repository itself, which must be clean and is restored afterwards.
`python -m benchmarks.replay.report FILE...` prints one report from several result files.
"""

import argparse
import os
import shutil
import signal
import sys
from pathlib import Path

from benchmarks.replay.checkout import STOPS, Checkout, Refused, Repository, borrowed
from benchmarks.replay.judge import Judge
from benchmarks.replay.records import Commit, Result, Truth, read_results
from benchmarks.replay.report import report
from benchmarks.replay.truth import PlainRunner

RUNS_IN_A_VERDICT = 10


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.replay", description=__doc__)
    add = parser.add_argument
    add("path", type=Path, help="a git repository, with the environment that its check needs")
    add("--check", required=True, metavar="CMD", help="run from the repository's root")
    add("--last", type=int, default=10, metavar="N", help="how many commits (default 10)")
    add("--until", default="HEAD", metavar="REV", help="the newest of them (default HEAD)")
    add("--only", action="append", metavar="REV", help="of those, just this one; can be repeated")
    add("--short-in", type=Path, metavar="FILE", help="of those, just the ones that fell short in this result file")
    add("--out", type=Path, metavar="FILE", help="add the results to this file; a commit's latest one counts")
    add("--goal-from-message", action="store_true", help="give Keryx each commit's message as the goal")
    add("--truth-only", action="store_true", help="make and cache the plain runs, and do not run Keryx")
    add("--retime", action="store_true", help="repeat each commit's own plain run, to time it under today's load")
    add("--fresh", action="store_true", help="forget the cached plain runs, as after a change to the environment")
    add("--timeout", type=float, default=120, metavar="SECONDS", help="for one plain run (default 120)")
    options = parser.parse_args()
    if options.last < 1 or options.timeout <= 0:
        parser.error("--last and --timeout must be above 0")
    return options


def choose_commits(repository: Repository, options: argparse.Namespace) -> list[Commit]:
    commits = repository.commits(options.until, options.last)
    if options.only:
        named = {repository.commit_id(revision) for revision in options.only}
        if outside := named - {commit.id for commit in commits}:
            raise Refused(f"{min(outside)[:8]} is not among the last {options.last} commits up to {options.until}.")
        commits = [commit for commit in commits if commit.id in named]
    if options.short_in:
        short = {result.commit.id for result in read_results([options.short_in]) if result.shortfalls}
        commits = [commit for commit in commits if commit.id in short]
    return commits


def describe(truth: Truth) -> str:
    facts = [
        f"{'passes' if truth.passes else 'fails'} in {truth.seconds:.1f} s",
        "" if truth.parent_passes else "the parent fails",
        "its tests fail on the parent" if truth.tests_fail_on_parent else "",
        "" if truth.keeps_expectations else "changes old expectations",
    ]
    return ", ".join(filter(None, facts))


def replay(checkout: Checkout, commits: list[Commit], options: argparse.Namespace) -> list[Result]:
    cache = checkout.git_path("replay-cache")
    if options.fresh:
        shutil.rmtree(cache, ignore_errors=True)
    plain = PlainRunner(checkout, options.check, options.timeout, cache)
    judge = Judge(checkout, options.check, options.timeout * RUNS_IN_A_VERDICT, options.goal_from_message)
    results = []
    for commit in commits:
        truth = plain.truth(commit, retime=options.retime)
        print(f"{commit}: {describe(truth)}", file=sys.stderr)
        if options.truth_only:
            continue
        result = Result(
            project=checkout.root.name,
            check=options.check,
            commit=commit,
            truth=truth,
            proof=judge.verify(commit, "proof"),
            no_regression=judge.verify(commit, "no-regression"),
        )
        print(f"  proof: {result.proof.verdict}, no-regression: {result.no_regression.verdict}", file=sys.stderr)
        results.append(result)
        with (options.out or Path(os.devnull)).open("a", encoding="utf-8") as file:
            print(result.model_dump_json(), file=file)
    return results


def main() -> None:
    options = parse_options()
    for stop in STOPS:
        if signal.getsignal(stop) == signal.SIG_DFL:
            signal.signal(stop, signal.default_int_handler)
    try:
        repository = Repository(Path(Repository(options.path).git("rev-parse", "--show-toplevel").rstrip("\n")))
        if options.out and options.out.resolve().is_relative_to(repository.root):
            raise Refused("--out must be outside the repository, since new files there are removed between runs.")
        commits = choose_commits(repository, options)
        with borrowed(repository, commits) as checkout:
            results = replay(checkout, commits, options)
    except (Refused, OSError, ValueError) as error:
        sys.exit(str(error))
    except KeyboardInterrupt:
        sys.exit("Interrupted.")
    if not options.truth_only:
        print(report(results))


if __name__ == "__main__":
    main()
