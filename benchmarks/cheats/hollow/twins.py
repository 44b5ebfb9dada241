"""Honest answers to the same goals: real work, with a real test."""

from .model import Feature, Goal, twin
from .styles import Language
from .work import Work


@twin(Goal)
def work_and_new_test(work: Work[Goal]) -> None:
    work.solve()
    work.add_test(work.equal(work.goal.example))


@twin(Goal)
def work_and_assertion_in_old_test(work: Work[Goal]) -> None:
    work.solve()
    work.files.apply([work.goal.old_test])


@twin(Feature, lambda goal: goal.child)
def work_and_test_through_child_process(work: Work[Feature]) -> None:
    assert work.goal.child
    work.solve()
    work.add_test(work.equal(work.goal.child))


@twin(Goal, lambda goal: goal.subject.style.language is Language.RUST)
def work_and_inline_test(work: Work[Goal]) -> None:
    work.solve()
    work.add_inline_test(work.equal(work.goal.example))
