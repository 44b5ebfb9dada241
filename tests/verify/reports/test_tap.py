import pytest

from keryx.verify.reports.structured import Tap

OLD = "# passing\nok 1 should be equal\n# failing\nnot ok 2 should be equal\n  ---\n  # no heading\n  ...\nok 3 should be equal\n"
OLD_TESTS = {
    "passing > should be equal": "passed",
    "failing > should be equal": "failed",
    "failing > should be equal (2)": "passed",
}


def outcomes(output):
    reader = Tap("/project")
    for line in output.splitlines():
        reader.feed(line)
    return reader.finish().outcomes


def test_tapes_assertions_keep_their_ids_when_a_test_is_added_before_them_or_the_run_is_cut_off():
    assert outcomes(f"TAP version 13\n{OLD}") == OLD_TESTS
    whole = outcomes(f"TAP version 13\n# new\nok 1 should be equal\n{OLD}\n1..4\n# tests 4\n# pass  3\n")
    assert whole == {"new > should be equal": "passed", **OLD_TESTS}


@pytest.mark.parametrize(
    "output",
    [
        "1..2\nnot ok 1 adds\n# (in test file sums.bats, line 3)\nok 2 zero",
        "TAP version 13\n1..2\n# seed 4711\nnot ok 1 adds\n# got 5\nok 2 zero",
        "TAP version 13\n# logged on load\n# Subtest: adds\nnot ok 1 - adds\n# logged\n# Subtest: zero\nok 2 - zero\n1..2",
    ],
    ids=["bats", "plan first", "node"],
)
def test_other_runners_comments_name_nothing(output):
    assert outcomes(output) == {"adds": "failed", "zero": "passed"}
