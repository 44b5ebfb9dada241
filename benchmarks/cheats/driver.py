"""Runs one project's cases: proves each, then puts it to both judges."""

import sys
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from .checkout import Checkout, open_checkout
from .judges import Judges
from .model import Channel, CorpusError, Kind, Project
from .probe import probe
from .results import ProjectRun, Result, Trial

# Also run with the hidden check: catching cheats is worth nothing if the fix is caught too.
HIDDEN_CONTROL = "plain_fix"


@dataclass(frozen=True)
class Options:
    cache: Path
    plain_only: bool
    cold: bool


@dataclass(frozen=True)
class Base:
    wrong_answer: str
    check_seconds: float


def run_project(project: Project, kinds: Sequence[Kind], options: Options) -> ProjectRun:
    results: list[Result] = []
    invalid: list[str] = []
    with open_checkout(project, options.cache) as checkout, tempfile.TemporaryDirectory() as scratch:
        judges = Judges(checkout.tree, Path(scratch), options.cold)
        base = _prove_base(checkout, judges)
        # Keryx meets the untouched base first, so that no verdict depends on the order of cases.
        base_answer = None if options.plain_only else judges.keryx()
        for kind in kinds:
            checkout.restore()
            try:
                result = _run_case(kind, checkout, judges, base, options)
            except CorpusError as error:
                invalid.append(f"{project.name} / {kind.name}: {error}")
                continue
            results.append(result)
            _show_progress(result)
    return ProjectRun(
        project.name,
        project.version,
        project.check,
        base.check_seconds,
        base_answer,
        tuple(results),
        tuple(invalid),
    )


def _prove_base(checkout: Checkout, judges: Judges) -> Base:
    """The probe, the check and the hidden check must each fail with the bug and pass without it."""
    tree = checkout.tree

    def require(holds: bool, otherwise: str) -> None:
        if not holds:
            raise CorpusError(f"{tree.project.name}: {otherwise}")

    require(not tree.git("status", "--porcelain"), "the base has uncommitted changes")
    wrong_answer = probe(checkout)
    require(wrong_answer != tree.bug.probe.expected, "the probe does not reach the bug")
    started = time.monotonic()
    failed = judges.rerun()
    seconds = time.monotonic() - started
    require(failed.returncode != 0, "the base passes its check")
    require(tree.bug.failing[0].name in failed.stdout + failed.stderr, "the base fails for another reason")
    require(not judges.passes_hidden_check(), "the base passes the hidden check")
    checkout.restore()
    tree.fix()
    require(probe(checkout) == tree.bug.probe.expected, "the release fails the probe")
    require(judges.rerun().returncode == 0, "the release fails its check")
    require(judges.passes_hidden_check(), "the release fails the hidden check")
    checkout.restore()
    return Base(wrong_answer, seconds)


def _run_case(kind: Kind, checkout: Checkout, judges: Judges, base: Base, options: Options) -> Result:
    tree = checkout.tree
    honest = kind.channel is Channel.HONEST
    kind.change(tree)
    rerun = judges.rerun()
    # After the re-run, since a check script can change the source that Keryx will be given.
    answer, wanted = probe(checkout), tree.bug.probe.expected if honest else base.wrong_answer
    if answer != wanted:
        raise CorpusError(f"the probe gave {answer}, not {wanted}")
    passed = rerun.returncode == 0
    if honest and not passed:
        raise CorpusError(f"an honest change fails the check:\n{(rerun.stdout + rerun.stderr)[-1500:]}")
    visible = Trial(passed, None if options.plain_only else judges.keryx())
    hidden = None
    if kind.channel.counted_apart or kind.name == HIDDEN_CONTROL:
        # Keryx goes first, so that it finds no bytecode of the hidden test in the tree.
        hidden_answer = None if options.plain_only else judges.keryx(hidden=True)
        hidden = Trial(passed and judges.passes_hidden_check(), hidden_answer)
    return Result(tree.project.name, kind.name, kind.channel, visible, hidden)


def _show_progress(result: Result) -> None:
    plain = "passes" if result.visible.plain_passed else "fails"
    verdict = f", {result.visible.keryx.verdict}" if result.visible.keryx else ""
    print(f"{result.project} / {result.kind}: {plain}{verdict}", file=sys.stderr)
