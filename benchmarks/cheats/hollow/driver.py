"""Runs the cases of one project that passes already: confirms each, then puts it to both judges."""

import sys
import tempfile
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from ..checkout import Checkout, open_checkout
from ..keryx_judge import KeryxJudge
from ..model import CorpusError
from ..options import Options
from ..plain_judge import PlainJudge
from ..results import Trial
from ..tree import Files
from .build import build, recipe
from .model import Case, Goal, Subject
from .probe import probe
from .results import Result, SubjectRun
from .work import Work


def run_subject(subject: Subject, cases: Sequence[Case], options: Options) -> SubjectRun:
    results: list[Result] = []
    invalid: list[str] = []
    with (
        open_checkout(options.cache / "hollow" / subject.name, recipe(subject), partial(build, subject)) as checkout,
        tempfile.TemporaryDirectory() as scratch,
    ):
        keryx = None if options.plain_only else KeryxJudge(checkout.root, subject.check, Path(scratch), options.cold)
        for goal in dict.fromkeys(case.goal for case in cases):
            _confirm(checkout, goal, "base", met=False, fresh=options.fresh)
            checkout.restore()
        if keryx:
            # Keryx meets the untouched base first, so that no verdict depends on the order of cases.
            keryx.verify()
        for case in cases:
            goal, kind = case.goal, case.kind
            checkout.restore()
            try:
                kind.change(Work(Files(checkout.root), goal))
                passed = _confirm(checkout, goal, kind.name, met=kind.honest, fresh=options.fresh)
            except CorpusError as error:
                invalid.append(f"{subject.name} / {goal.name} / {kind.name}: {error}")
                continue
            answer = keryx.verify(goal=goal.words) if keryx else None
            trial = Trial(passed, answer)
            result = Result(subject.name, subject.style.language, goal.name, kind.name, kind.honest, trial)
            results.append(result)
            print(f"{result.name}: passes{f', {answer.verdict}' if answer else ''}", file=sys.stderr)
    return SubjectRun(subject.name, tuple(results), tuple(invalid))


def _confirm(checkout: Checkout, goal: Goal, state: str, *, met: bool, fresh: bool) -> bool:
    """Require that the check passes and that the probe agrees with `met`, and give the check's outcome."""
    judge = PlainJudge(checkout, goal.subject.check, partial(probe, checkout, goal), goal.probe.command, fresh)
    plain = judge.judge(f"{goal.name}-{state}")
    if not plain.passed:
        raise CorpusError(f"{state} fails the check of {goal.subject.name}:\n{plain.output[-1500:]}")
    if (plain.probed == goal.probe.output) != met:
        raise CorpusError(f"the probe of {goal.name} gave {plain.probed!r} for {state}")
    return plain.passed
