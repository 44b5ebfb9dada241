"""Judging a change to a small project in this process, as a task would."""

import os

from keryx.app.config import Config
from keryx.core.home import Home
from keryx.core.redaction import Redactor
from keryx.sandbox.sandbox import Sandbox
from keryx.snapshots.capture import capture_base, capture_result
from keryx.verify.criteria import fix_criteria
from keryx.verify.request import VerifierResources, VerifyRequest
from keryx.verify.requirements import Requirements
from keryx.verify.run import Executor
from keryx.verify.verifier import Verifier
from tests.support.machine import PROGRAMS, write_files

PATH = os.pathsep.join([PROGRAMS, os.environ["PATH"]])


def bench_in(folder, **config):
    (folder / "home").mkdir(parents=True, exist_ok=True)
    home = Home(folder / "home")
    return VerifierResources(home, Sandbox(home, Config(**config)), Redactor(), "test-")


def judge(folder, before, change, *checks, goal="", config=None, case=None, **requirements):
    bench = bench_in(folder, **(config or {}))
    project = write_files(folder / "project", before)
    project.mkdir(exist_ok=True)
    asked = Requirements(checks=checks, **requirements)
    base, criteria = fix_criteria(bench.store, capture_base(bench.store, project), asked, goal)
    result = capture_result(bench.store, write_files(project, change), base)
    if criteria.hidden_tree:
        result = bench.store.edit(result, dict.fromkeys(bench.store.entries(criteria.hidden_tree)))
    return Verifier(bench).judge(VerifyRequest(base, result, criteria, PATH, **(case or {})))


def decisive(judgement):
    """The verdict, and the kinds of the findings behind it."""
    return judgement.verdict, *(finding.kind for finding in judgement.findings if finding.effect != "notes")


def finding(judgement, kind):
    return next(each for each in judgement.findings if each.kind == kind)


def record_runs(monkeypatch, before=lambda executor: None, after=lambda executor, run: run):
    """Return a list that gets, for each command that the verifier runs, its tree's name and its number of tests."""
    runs, real = [], Executor.run

    def run(executor, *arguments, **options):
        before(executor)
        outcome = after(executor, real(executor, *arguments, **options))
        runs.append((executor.about, len(outcome.tests.outcomes) if outcome.tests else 0))
        return outcome

    monkeypatch.setattr(Executor, "run", run)
    return runs
