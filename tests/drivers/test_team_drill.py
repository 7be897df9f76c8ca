import pytest

from tools.drill_team import drill


@pytest.mark.timeout(900)
def test_four_optimizers_keep_the_rules_through_random_kills():
    tally = drill(kills=3, seed=1, budget=5)
    assert (tally.faults, tally.kills.total()) == ([], 3)
