from datetime import UTC, datetime

import pytest

from keryx.verify.compare import Comparison
from keryx.verify.reports.results import TestResults as Results
from keryx.verify.reports.stable_ids import with_stable_ids
from keryx.verify.run import CheckRun

MORNING, EVENING = (datetime(2031, 3, 4, hour, tzinfo=UTC).timestamp() for hour in (9, 21))


def compared(before, after):
    """Compare a run in which these tests fail with a later one in which those pass."""
    old, new = (
        CheckRun(exit_code=0, seconds=0, tests=with_stable_ids(Results(dict.fromkeys(names, outcome)), now))
        for names, outcome, now in ((before, "failed", MORNING), (after, "passed", EVENING))
    )
    return Comparison.of(old, new)


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (["t[2031-03-04 09:00:01.123456]"], ["t[2031-03-04 21:00:02.654321]"]),
        (["t[03-04-2031 09:00:01]", "u[09:00:01 2031-03-04]"], ["t[03-04-2031 21:00:02]", "u[21:00:02 2031-03-04]"]),
        (["at 2031-03-04T09:00:01.123Z"], ["at 2031-03-05T06:00:02.654Z"]),
        (["at Tue Mar 04 2031 09:00:01 GMT+0000"], ["at Tue Mar 04 2031 21:00:02 GMT+0000"]),
        (["at Tue, 04 Mar 2031 09:00:01 GMT"], ["at Tue, 04 Mar 2031 21:00:02 GMT"]),
        (["T/2031-03-04_09:00:01.1_+0000_UTC_m=+0.01"], ["T/2031-03-04_21:00:02.2_+0000_UTC_m=+0.02"]),
        ([f"t[{MORNING}]", f"t[{MORNING * 1000:.0f}]"], [f"t[{EVENING}]", f"t[{EVENING * 1000:.0f}]"]),
        (["t[<A object at 0x7f3a9c0d1e50>]", "[1] A@1b6d3586"], ["t[<A object at 0x7f11aa2b3c40>]", "[1] A@4554617c"]),
        (["t[cases.yaml:12]", "t[cases.yaml:20]"], ["t[cases.yaml:14]", "t[cases.yaml:22]"]),
        (["README.md (line 3)"], ["README.md (line 9)"]),
        (["A::[1] one", "A::[2] two"], ["A::[1] new", "A::[2] one", "A::[3] two"]),
        (["a > #0 one"], ["a > #0 new", "a > #1 one"]),
    ],
)
def test_a_test_is_the_same_though_its_time_or_position_is_not(before, after):
    tests = compared(before, after)
    assert (tests.gone, len(tests.fixed)) == (set(), len(before))


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (["t[2-3]"], ["t[0-0]"]),
        (["t[2020-02-29]"], ["t[2020-02-28]"]),
        (["t[2020-02-29]"], ["t[2031-03-04]"]),
        (["t[1582934400]"], ["t[1582848000]"]),
        (["t[0xdeadbeef]"], ["t[0x00000000]"]),
        (["t[example.com:80]"], ["t[example.com:81]"]),
        (["#123 regression"], ["#124 regression"]),
        (["A::[1] hard"], ["A::[1] easy"]),
        (["t[v1-hard]"], ["t[v1-easy]", "t[v2-hard]"]),
        (["t[cases.yaml:12]", "t[cases.yaml:20]"], ["t[cases.yaml:12]", "other"]),
    ],
)
def test_a_test_that_is_swapped_for_another_is_gone(before, after):
    assert len(compared(before, after).gone) == 1
