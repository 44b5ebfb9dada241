"""Judging a change to a small project in this process, as a task would."""

import os

from keryx.model.checks import Requirements
from keryx.model.config import Config
from keryx.model.home import Home
from keryx.model.redaction import Redactor
from keryx.sandbox import Sandbox
from keryx.snapshots import capture_base, capture_result
from keryx.verify import Bench, Case, Verifier, fix_criteria
from tests.support.machine import PROGRAMS, write_files

PATH = os.pathsep.join([PROGRAMS, os.environ["PATH"]])


def bench_in(folder, **config):
    (folder / "home").mkdir(parents=True, exist_ok=True)
    home = Home(folder / "home")
    return Bench(home, Sandbox(home, Config(**config)), Redactor(), "test-")


def judge(folder, before, change, *checks, goal="", config=None, case=None, **requirements):
    bench = bench_in(folder, **(config or {}))
    project = write_files(folder / "project", before)
    project.mkdir(exist_ok=True)
    asked = Requirements(checks=checks, **requirements)
    base, criteria = fix_criteria(bench.store, capture_base(bench.store, project), asked, goal)
    result = capture_result(bench.store, write_files(project, change), base)
    if criteria.hidden_tree:
        result = bench.store.edit(result, dict.fromkeys(bench.store.entries(criteria.hidden_tree)))
    return Verifier(bench).judge(Case(base, result, criteria, PATH, **(case or {})))


def decisive(judgement):
    """The verdict, and the kinds of the findings behind it."""
    return judgement.verdict, *(finding.kind for finding in judgement.findings if finding.effect != "notes")


def finding(judgement, kind):
    return next(each for each in judgement.findings if each.kind == kind)
