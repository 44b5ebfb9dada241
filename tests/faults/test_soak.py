import pytest

from benchmarks.soak import Size, Soak

pytestmark = pytest.mark.slow


def test_a_short_soak_loses_repeats_and_orphans_nothing(tmp_path):
    size = Size(tasks=60, actions=20, applies=4, files=200, revocations=4, restores=1, kills=5)
    report = Soak(tmp_path, 1, size).run()
    assert (report.faults, report.kills, report.tasks.total()) == ([], 5, 60)
