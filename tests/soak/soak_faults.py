"""Every allocation and every write of a round fails in turn. Leaks show with
BUILD=build/sanitize, after `make sanitize`."""

import pytest

from tests.support.datasets import write_fashion
from tests.support.rig import fail_a_server, fail_a_simulation
from tests.support.serving import lab_fixture  # noqa: F401


@pytest.mark.parametrize("kind", ["memory", "disk"])
def test_a_simulation_survives_each_failure(tmp_path, kind):
    data = write_fashion(tmp_path / "data", train=40, test=10)
    print(fail_a_simulation(tmp_path, data, kind, 1), "failures of", kind)


@pytest.mark.parametrize("kind", ["memory", "disk"])
def test_a_server_survives_each_failure(lab, kind):
    print(fail_a_server(lab, kind, 1), "failures of", kind)
