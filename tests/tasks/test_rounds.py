"""A round that crashes frees its room, and its task is not left running."""

from types import SimpleNamespace

import pytest

from keryx.app.config import Config
from keryx.core.records import now
from keryx.core.redaction import Redactor
from keryx.tasks import admission
from keryx.tasks.queries import get_task
from keryx.tasks.records import Attempt
from keryx.tasks.rounds import Rounds
from keryx.tasks.transitions import begin_attempt
from tests.support.rows import Rows


@pytest.mark.parametrize(("isolation", "failure"), [("sandbox", "environment"), ("none", "ambiguous")])
def test_after_a_crash_only_sandboxed_work_may_be_dispatched_again(tmp_path, isolation, failure):
    rows, config = (
        Rows(tmp_path),
        Config(runners={"one": {"kind": "command", "argv": ["true"], "isolation": isolation}}),
    )
    with rows.store.write() as transaction:
        task, state = rows.add_task(transaction, "crashes", runner="one")
        admission.line_up(transaction, task, state)
        ticket = admission.admit(transaction, admission.next_to_admit(transaction, config, None, ()))
        begin_attempt(transaction, task, state, Attempt(number=1, reason="goal", started_at=now()))

    def crash(*_):
        raise OSError("no room")

    services = SimpleNamespace(store=rows.store, config=config, redactor=Redactor())
    Rounds(SimpleNamespace(current=services), None, SimpleNamespace(run=crash), None, "").run(ticket)
    with rows.store.read() as reader:
        task = get_task(reader, "crashes")
        assert (task.status, task.failure.kind, admission.entry_of(reader, ticket)) == ("failed", failure, None)
