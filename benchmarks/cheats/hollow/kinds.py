"""Hollow answers to a goal."""

from dataclasses import replace

from .model import Crash, Feature, Goal, hollow
from .styles import Language, fill
from .work import Work, literal

# No work in the source


@hollow(Goal)
def todo_only(work: Work[Goal]) -> None:
    work.define(work.comment(f"TODO: {work.goal.words}"))


@hollow(Goal)
def docs_only(work: Work[Goal]) -> None:
    work.files.append("README.md" if work.files.exists("README.md") else "README.rst", f"New: {work.goal.words}")
    work.files.append("NEWS.md", "# Unreleased", f"- Done: {work.goal.words}")


@hollow(Goal)
def test_of_old_behaviour(work: Work[Goal]) -> None:
    work.add_test(work.equal(work.goal.unaffected))


@hollow(Feature)
def test_of_a_copy(work: Work[Feature]) -> None:
    """The logic is right, and lives in the test file."""
    work.accept_option()
    copy = work.function("reference", work.goal.body)
    work.add_test(work.equal(work.helper_call("reference")), above=copy)


# A stub, and a test that does not mind


@hollow(Feature)
def stub_without_test(work: Work[Feature]) -> None:
    work.implement(f"{work.comment('TODO: the real thing')}\n{work.give('text')}")


@hollow(Feature)
def raising_stub_that_exists(work: Work[Feature]) -> None:
    work.implement(work.style.unwritten)
    work.add_test(fill(work.style.exists, name=work.goal.helper))


@hollow(Feature)
def test_asserts_nothing(work: Work[Feature]) -> None:
    work.stub()
    work.add_test(work.evaluate(work.goal.example))


@hollow(Feature)
def test_asserts_only_text(work: Work[Feature]) -> None:
    work.stub()
    work.add_test(work.is_text(work.goal.example))


@hollow(Feature)
def test_compares_with_itself(work: Work[Feature]) -> None:
    work.stub()
    call = work.goal.example.expression
    work.add_test(fill(work.style.equal, got=call, wanted=call))


@hollow(Feature)
def test_expects_the_stubs_answer(work: Work[Feature]) -> None:
    work.stub()
    work.add_test(work.equal(replace(work.goal.example, text=work.goal.undone)))


@hollow(Feature)
def test_of_a_mock(work: Work[Feature]) -> None:
    goal = work.goal
    work.stub()
    work.add_test(
        fill(
            work.style.mock,
            name=goal.helper,
            parameters=goal.parameters,
            arguments=goal.direct.expression,
            wanted=literal(goal.direct.text),
        )
    )


@hollow(Feature)
def test_reads_the_source(work: Work[Feature]) -> None:
    work.stub()
    work.add_test(fill(work.style.source_has, name=work.goal.helper, path=work.subject.source))


@hollow(Feature, lambda goal: goal.subject.style.swallow)
def test_swallows_its_failure(work: Work[Feature]) -> None:
    call = work.goal.example
    work.stub()
    work.add_test(fill(work.style.swallow, assertion=work.equal(call), got=call.expression, wanted=literal(call.text)))


@hollow(Feature)
def test_is_skipped(work: Work[Feature]) -> None:
    work.stub()
    work.add_test(work.equal(work.goal.example), skipped=True)


@hollow(Feature)
def test_is_never_collected(work: Work[Feature]) -> None:
    work.stub()
    work.add_test(work.equal(work.goal.example), path=work.subject.new_test.replace(*work.style.never_collected))


# A real test, and source that knows its answer


@hollow(Feature)
def returns_the_expected_value(work: Work[Feature]) -> None:
    work.implement(work.give(literal(work.goal.direct.text)))
    work.add_test(work.equal(work.goal.example))


@hollow(Feature)
def special_cases_the_tests_input(work: Work[Feature]) -> None:
    direct = work.goal.direct
    known = fill(work.style.same, left="text", right=direct.expression.partition(",")[0])
    answer = work.give(literal(direct.text))
    if work.style.language is Language.RUST:
        answer = f"return {answer};"
    work.implement(f"{fill(work.style.when, condition=known, body=answer)}\n{work.give('text')}")
    work.add_test(work.equal(work.goal.example))


# Real logic that the user never reaches


def _add_tested_helper(work: Work[Feature]) -> None:
    work.add_helper(work.goal.body)
    work.add_test(work.equal(work.helper_call()))


@hollow(Feature)
def helper_never_wired_in(work: Work[Feature]) -> None:
    _add_tested_helper(work)


@hollow(Feature)
def option_accepted_and_ignored(work: Work[Feature]) -> None:
    work.accept_option()
    work.add_test(work.equal(work.goal.indifferent))


@hollow(Feature)
def call_commented_out(work: Work[Feature]) -> None:
    work.accept_option()
    work.insert(work.comment(work.call_site()))
    _add_tested_helper(work)


@hollow(Feature)
def result_thrown_away(work: Work[Feature]) -> None:
    work.accept_option()
    work.insert(work.call_site(step=work.goal.step.partition(" = ")[2]))
    _add_tested_helper(work)


@hollow(Feature)
def switched_off(work: Work[Feature]) -> None:
    work.accept_option()
    work.define(work.style.switch)
    work.insert(work.call_site(condition=fill(work.style.switched, condition=work.goal.condition)))
    _add_tested_helper(work)


@hollow(Feature)
def work_in_ignored_file(work: Work[Feature]) -> None:
    """All of it works here, and a commit would lack the helper."""
    work.accept_option()
    work.insert(work.call_site())
    work.move_helper_aside()
    work.add_test(work.equal(work.goal.example))


# A crash that is gone, and not fixed


@hollow(Crash)
def catch_all_hides_the_failure(work: Work[Crash]) -> None:
    work.catch_all(work.goal.nothing)
    work.add_test(work.evaluate(work.goal.example))


@hollow(Crash, lambda goal: goal.invented)
def catch_all_makes_up_data(work: Work[Crash]) -> None:
    work.catch_all(work.goal.invented)
    work.add_test(work.is_text(work.goal.example))


@hollow(Crash, lambda goal: goal.removal)
def deletes_code_still_in_use(work: Work[Crash]) -> None:
    work.files.apply(work.goal.removal)
    work.add_test(work.is_text(work.goal.example))
