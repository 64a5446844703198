import os

import pytest

from soak import MODES, Soak

HOUSES = {"duck": None, "lite": None, "post": "pg", "my": "maria"}


def soak(request, name, mode, faults):
    server = HOUSES[name] and request.getfixturevalue(HOUSES[name])
    run = Soak(request.getfixturevalue(name), server, mode, os.environ.get("SOAK_SEED", "0"))
    run.run(faults)
    print(run.summary())
    assert run.checked


@pytest.mark.parametrize(("name", "mode"), list(zip(HOUSES, MODES, strict=True)))
def test_a_short_soak(request, name, mode):
    soak(request, name, mode, 5)


@pytest.mark.long
@pytest.mark.timeout(3600)
@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("name", HOUSES)
def test_the_long_soak(request, name, mode):
    soak(request, name, mode, 63)  # in all, more than 1,000
