"""Which tests of an exam stand behind a requirement, and which of its files may be landed."""

import pytest

from keryx.snapshots.records import Entry
from keryx.snapshots.store import EMPTY_TREE, SnapshotStore
from keryx.verify.exam import names
from keryx.verify.exam.grading import graded, passing_files
from keryx.verify.exam.running import ExamRun
from keryx.verify.records import ExamTest, RequirementResult
from keryx.verify.requirements import Criteria, Exam, ExamRequirement

TESTS = [
    "t/test_a.py::A::test_ok[1]",
    "t/test_a.py::B::test_ok",
    "m::TestGo/one",
    "m::TestGo/two",
    "a.test.js > s > j w",
]


@pytest.mark.parametrize(
    ("name", "found"),
    [
        ("test_ok", [0, 1]),
        ("B::test_ok", [1]),
        ("pkg/t/test_a.py::A::test_ok", [0]),
        ("A", [0]),
        ("TestGo/two", [3]),
        ("s j w", [4]),
        ("j %s", [4]),
        ("t/other.py", []),
    ],
)
def test_a_listed_name_finds_its_own_tests_and_not_their_namesakes(name, found):
    assert names.TestIndex(TESTS).find(name) == [TESTS[each] for each in found]


@pytest.mark.parametrize(
    ("failing", "landed"),
    [("tests/test_a.py", ["tests/test_b.py"]), ("tests.B.test_two", ["tests/test_a.py"]), ("all of: make", [])],
)
def test_a_file_with_a_failing_test_is_not_landed(tmp_path, failing, landed):
    store = SnapshotStore(tmp_path)
    files = {"tests/test_a.py": b"def test_one(): ...", "tests/test_b.py": b"def test_two(): ..."}
    tree = store.edit(EMPTY_TREE, {path: Entry("100644", store.write(text)) for path, text in files.items()})
    met = RequirementResult(text="One", by="examiner", evidence="test")
    not_met = met.changed(evidence="failed", tests=(ExamTest(name=failing, outcome="failed"),))
    assert list(passing_files(store, Exam(tree=tree), [met, not_met])) == landed


def evidence(exam, **outcomes):
    exam = exam.changed(requirements=(ExamRequirement(text="It works", tests=("a", "b", "c")),))
    run = ExamRun(None, "", None, {"test_exam.py": "a b c"}, **outcomes)
    return [each.evidence for each in graded(Criteria(exam=exam), run, is_reviewed=False)]


def test_a_test_that_was_never_reached_is_not_excused_by_one_that_is_struck():
    assert evidence(Exam(failed_before=("a", "b", "c"), struck=("b",)), passed={"a"}, failed={"b": ""}) == ["failed"]


def test_a_test_that_the_base_never_got_to_shows_nothing():
    assert evidence(Exam(failed_before=("z",), struck=("z",)), passed={"a"}) == ["none", "struck"]
