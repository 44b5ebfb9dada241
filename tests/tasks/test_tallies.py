from keryx.app.config import open_store
from keryx.tasks.listing import Tally, TallyKey, add_to_tally, tallies_by_day


def test_each_hour_counts_on_its_own_day_when_the_clocks_change(home):
    with open_store(home).write() as transaction:
        for hour in range(150):
            add_to_tally(transaction, "default", TallyKey(hour, "shell", ""), Tally(attempts=1))
        days = tallies_by_day(transaction, "default", [2, 26, 51, 75, 98])
    assert [each.attempts for each in days] == [24, 25, 24, 23, 52]
