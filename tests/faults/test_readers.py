"""Whatever an agent or a test runner writes, a reader gives a result or a named error."""

import contextlib
import copy
import io
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from keryx.core.errors import KeryxError
from keryx.transcripts.atif import to_atif
from keryx.transcripts.read import read_transcript
from keryx.verify.claims.audit import audit
from keryx.verify.reports.collector import _read_lines
from keryx.verify.reports.printed import line_readers
from keryx.verify.reports.structured import read_json, read_junit
from tests.support import ROOT

pytestmark = pytest.mark.slow

RECORDED = sorted((ROOT / "tests/transcripts/recorded").iterdir())
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(st.characters(), max_size=20),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["type", "text", "id", "x"]), inner, max_size=3)
    ),
    max_leaves=5,
)
JUNIT = b"""<?xml version="1.0" encoding="utf-8"?><testsuites><testsuite name="s" tests="3" errors="0">
<testcase classname="a.b" name="good" file="a/b.py"/><testcase classname="a.b" name="bad"><failure/></testcase>
<testcase name="left"><skipped type="pytest.xfail"/></testcase></testsuite></testsuites>"""
JEST = {
    "testResults": [
        {"name": "/w/a.test.js", "status": "failed", "assertionResults": [{"fullName": "a b", "status": "failed"}]}
    ]
}
PRINTED = b"""TAP version 13
# Subtest: suite
    ok 1 - good # SKIP
    not ok 2 - bad
      ---
      location: '/w/a.js:1:1'
      ...
    1..2
not ok 1 - suite
1..1
=== RUN   TestAdd
--- FAIL: TestAdd (0.00s)
ok  \texample.org/m\t0.01s
     Running unittests src/lib.rs (target/debug/deps/m-1)
test tests::adds ... FAILED
test result: FAILED. 1 passed; 1 failed; 0 ignored
test_add (m.T.test_add) ... ok
FAIL: test_b (m.T.test_b)
Ran 2 tests in 0.001s
FAILED (failures=1)
  2 passing (4ms)
  1 failing
==== 1 failed, 2 passed in 0.12s ====
"""


def places(node):
    keys = range(len(node)) if isinstance(node, list) else node if isinstance(node, dict) else ()
    return [place for key in keys for place in [(node, key), *places(node[key])]]


@st.composite
def with_other_values(draw, document):
    document = copy.deepcopy(document)
    for _ in range(draw(st.integers(1, 4))):
        found = places(document)
        parent, key = found[draw(st.integers(0, len(found) - 1))]
        parent[key] = draw(VALUES)
    return document


@st.composite
def spliced(draw, content):
    for _ in range(draw(st.integers(1, 4))):
        at, cut = draw(st.integers(0, len(content))), draw(st.sampled_from([0, 1, 5, 40, len(content)]))
        pieces = st.binary(max_size=6) | st.sampled_from([b"9" * 5_000, b"\n", b"[" * 3_000, content[at // 2 : at]])
        content = content[:at] + draw(pieces) + content[at + cut :]
    return content


def transcripts(sample, as_atif):
    if as_atif:
        document = to_atif(read_transcript(sample))
        return with_other_values(document).map(lambda each: json.dumps(each).encode())
    records = [json.loads(line) for line in sample.read_text().splitlines()]
    return spliced(sample.read_bytes()) | with_other_values(records).map(
        lambda each: "\n".join(map(json.dumps, each)).encode()
    )


@pytest.mark.parametrize(("sample", "as_atif"), [*((each, False) for each in RECORDED), (RECORDED[0], True)], ids=str)
@given(data=st.data())
def test_a_damaged_transcript_is_read_and_graded_or_refused(tmp_path, sample, as_atif, data):
    (file := tmp_path / "transcript").write_bytes(data.draw(transcripts(sample, as_atif)))
    with contextlib.suppress(KeryxError):
        transcript = read_transcript(file)
        assert json.loads(audit(transcript).model_dump_json())["assessment"]
        assert json.loads(transcript.model_dump_json())["format"] and json.dumps(to_atif(transcript))


@given(spliced(JUNIT))
def test_a_damaged_junit_report_never_passes_more_tests_than_it_has(content):
    assert len(read_junit(content).named("passed")) <= content.count(b"<testcase")


@given(with_other_values(JEST).map(lambda each: json.dumps(each).encode()) | spliced(json.dumps(JEST).encode()))
def test_a_damaged_json_report_passes_no_test(content):
    assert not any(results.named("passed") for results in read_json(content, "/w").values())


@given(spliced(PRINTED))
def test_damaged_output_gives_results_that_can_be_stored(content):
    for results in _read_lines(io.BytesIO(content), line_readers("/w")):
        assert results.executed >= 0 and set(results.outcomes.values()) <= {"passed", "failed", "unloadable", "skipped"}
