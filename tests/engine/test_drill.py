from tools.drill_faults import drill


def test_kills_at_random_moments_lose_nothing_and_leave_nothing():
    tally = drill(kills=7, seed=1, kills_a_round=2)
    assert (tally.faults, tally.kills.total()) == ([], 7)
    assert tally.rounds >= 2


def test_kills_leave_no_container(docker_engine):
    tally = drill(kills=2, seed=2, sandbox="docker", kills_a_round=2)
    assert (tally.faults, tally.kills.total()) == ([], 2)
