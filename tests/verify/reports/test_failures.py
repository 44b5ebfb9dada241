import pytest

from keryx.verify.reports.failures import failure_texts
from keryx.verify.reports.results import TestResults as Results
from keryx.verify.reports.structured import read_junit

GO = "=== RUN   TestA\n    a_test.go:5: got 1\n--- FAIL: TestA (0.00s)\n=== RUN   TestB\n    a_test.go:9: fine\n--- PASS: TestB (0.00s)\n"
CARGO = "test a ... FAILED\ntest b ... ok\n\n---- a stdout ----\npanicked:\ngot 1\n\n---- c stdout ----\nfine\n"
TAP = "not ok 1 - adds up\n  error: got 1\nnot ok 2 - adds up twice\n  error: fine\n"


@pytest.mark.parametrize(
    ("output", "outcomes"),
    [
        (GO, {"x/y::TestA": "failed", "x/y::TestB": "passed"}),
        (CARGO, {"lib src/lib.rs::a": "failed", "lib src/lib.rs::b": "passed", "lib src/lib.rs::c": "failed"}),
        (TAP, {"adds up": "failed", "adds up twice": "failed"}),
    ],
)
def test_a_printed_failure_is_cut_out_of_the_output(output, outcomes):
    text = failure_texts(Results(outcomes), output)[next(iter(outcomes))]
    assert "got 1" in text and "fine" not in text


def test_a_report_gives_each_test_its_own_text():
    cases = "".join(
        f'<testcase name="t{n}"><failure message="got {n}">trace {n}</failure></testcase>' for n in range(26)
    )
    texts = failure_texts(read_junit(f"<testsuite>{cases}</testsuite>".encode()), "")
    assert texts == {f"t{n}": f"got {n}\n\ntrace {n}" for n in range(26)}
