from datetime import datetime

import pytest

from keryx.tasks.budget_records import RenewingBudget


@pytest.mark.parametrize(
    ("per", "moment", "start", "end"),
    [
        ("day", "2027-03-10T23:59:59Z", "2027-03-10", "2027-03-11"),
        ("day", "2027-03-10T01:00:00+09:00", "2027-03-09", "2027-03-10"),
        ("week", "2027-01-03T23:59:59Z", "2026-12-28", "2027-01-04"),
        ("week", "2027-01-04T00:00:00Z", "2027-01-04", "2027-01-11"),
        ("month", "2027-01-31T12:00:00Z", "2027-01-01", "2027-02-01"),
        ("month", "2028-02-29T12:00:00Z", "2028-02-01", "2028-03-01"),
        ("month", "2027-12-01T00:00:00Z", "2027-12-01", "2028-01-01"),
    ],
)
def test_a_period_begins_at_midnight_utc_and_a_week_on_monday(per, moment, start, end):
    period = RenewingBudget(per=per).period_at(datetime.fromisoformat(moment))
    assert [each.isoformat() for each in period] == [f"{day}T00:00:00+00:00" for day in (start, end)]
