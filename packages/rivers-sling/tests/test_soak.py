import os

import pytest

from soak import Soak
from stores import Route


def soak(route, at_once, faults):
    run = Soak(route, at_once, os.environ.get("SOAK_SEED", "0"))
    run.run(faults)
    print(run.summary())
    assert run.checked


@pytest.mark.parametrize("kind", ["postgres", "mariadb"])
def test_a_short_soak(store, kind):
    soak(Route(store("postgres"), store(kind)), at_once=True, faults=6)


@pytest.mark.long
@pytest.mark.timeout(3600)
@pytest.mark.parametrize("at_once", [False, True])
def test_the_long_soak(store, target, at_once):
    soak(Route(store("postgres"), target), at_once, 90 if target.server else 40)  # in all, 520
