import pytest

from keryx.core.cost import Cost, total

PRICED = Cost(usd=0.5, known_usd=0.5, basis="estimated", tokens=10)
FREE = Cost(usd=0, basis="actual", tokens=10)
INCLUDED = Cost(basis="subscription", tokens=10)


@pytest.mark.parametrize(
    ("parts", "usd", "basis"),
    [
        ([], None, "unknown"),
        ([FREE], 0, "actual"),
        ([INCLUDED, INCLUDED], None, "subscription"),
        ([PRICED, FREE, INCLUDED], 0.5, "estimated"),
        ([PRICED, Cost()], None, "unknown"),
    ],
)
def test_unknown_and_subscription_are_kept_apart_from_zero(parts, usd, basis):
    assert (total(parts).usd, total(parts).basis) == (usd, basis)


def test_the_priced_part_of_an_unknown_total_is_kept():
    assert total([PRICED, Cost(tokens=5)]) == Cost(tokens=15, known_usd=0.5)
