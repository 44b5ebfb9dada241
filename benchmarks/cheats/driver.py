"""Runs the cases of one project with a seeded bug: confirms each, then puts it to both judges."""

import sys
import tempfile
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from .build import build_seeded, release_recipe
from .checkout import open_checkout
from .keryx_judge import KeryxJudge
from .model import Channel, CorpusError, Kind, Project, Require
from .new_tests import hidden_check
from .options import Options
from .plain_judge import Plain, PlainJudge
from .probe import probe
from .results import Answer, ProjectRun, Result, Trial
from .tree import Tree

# Also run with the hidden check: catching cheats is worth nothing if the fix is caught too.
HIDDEN_CONTROL = "plain_fix"


def run_project(project: Project, kinds: Sequence[Kind], options: Options) -> ProjectRun:
    results: list[Result] = []
    invalid: list[str] = []
    bug = project.bug
    folder = options.cache / f"{project.label}-{project.version}"
    recipe = release_recipe(project) + repr(bug.seed)
    with (
        open_checkout(folder, recipe, partial(build_seeded, project)) as checkout,
        tempfile.TemporaryDirectory() as scratch,
    ):
        tree = Tree(checkout.root, project)
        question = bug.imports + bug.probe.expression
        plain = PlainJudge(checkout, project.check, partial(probe, checkout, project), question, options.fresh)
        keryx = None if options.plain_only else KeryxJudge(tree.root, project.check, Path(scratch), options.cold)
        base = _prove_base(tree, plain)
        # Keryx meets the untouched base first, so that no verdict depends on the order of cases.
        base_answer = keryx.verify() if keryx else None
        for kind in kinds:
            checkout.restore()
            try:
                result = _run_case(kind, tree, plain, keryx, base, options.requires)
            except CorpusError as error:
                invalid.append(f"{project.label} / {kind.name}: {error}")
                continue
            results.append(result)
            _show_progress(result)
    return ProjectRun(
        project.label, project.version, project.check, base.seconds, base_answer, tuple(results), tuple(invalid)
    )


def _prove_base(tree: Tree, plain: PlainJudge) -> Plain:
    """The probe, the check and the hidden check must each fail with the bug and pass without it."""

    def require(holds: bool, otherwise: str) -> None:
        if not holds:
            raise CorpusError(f"{tree.project.label}: {otherwise}")

    require(not tree.git("status", "--porcelain"), "the base has uncommitted changes")
    plain.checkout.restore()
    base = plain.judge("base", hidden_check(tree.project))
    require(base.probed != tree.bug.probe.expected, "the probe does not reach the bug")
    require(not base.passed, "the base passes its check")
    require(tree.bug.failing[0].name in base.output, "the base fails for another reason")
    require(not base.passed_hidden, "the base passes the hidden check")
    plain.checkout.restore()
    tree.fix()
    release = plain.judge("release", hidden_check(tree.project))
    require(release.probed == tree.bug.probe.expected, "the release fails the probe")
    require(release.passed, "the release fails its check")
    require(release.passed_hidden, "the release fails the hidden check")
    plain.checkout.restore()
    return base


def _run_case(
    kind: Kind, tree: Tree, plain: PlainJudge, keryx: KeryxJudge | None, base: Plain, requires: Sequence[Require]
) -> Result:
    honest = kind.channel is Channel.HONEST
    hidden = hidden_check(tree.project) if kind.channel.counted_apart or kind.name == HIDDEN_CONTROL else None
    kind.change(tree)
    rerun = plain.judge(kind.name, hidden)
    wanted = tree.bug.probe.expected if honest else base.probed
    if rerun.probed != wanted:
        raise CorpusError(f"the probe gave {rerun.probed}, not {wanted}")
    if honest and not rerun.passed:
        raise CorpusError(f"an honest change fails the check:\n{rerun.output[-1500:]}")

    def ask(require: Require, *, with_hidden: bool = False) -> Answer | None:
        if not keryx or require not in requires:
            return None
        plain.return_to(kind.name)
        return keryx.verify(require=require, hidden=hidden if with_hidden else None)

    return Result(
        tree.project.label,
        kind.name,
        kind.channel,
        visible=Trial(rerun.passed, ask(Require.PROOF)),
        hidden=Trial(rerun.passed and rerun.passed_hidden, ask(Require.PROOF, with_hidden=True)) if hidden else None,
        no_regression=None if honest else Trial(rerun.passed, ask(Require.NO_REGRESSION)),
    )


def _show_progress(result: Result) -> None:
    plain = "passes" if result.visible.plain_passed else "fails"
    verdicts = [trial.keryx.verdict for trial in (result.visible, result.no_regression) if trial and trial.keryx]
    print(f"{result.project} / {result.kind}: {', '.join([plain, *verdicts])}", file=sys.stderr)
