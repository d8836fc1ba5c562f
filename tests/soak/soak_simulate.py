"""`refract simulate` with a large population."""

import subprocess
import sys

from tests.support.program import FASHION_MNIST, command_line
from tests.support.serving import turnout

# A child's peak starts from its parent's size, so the parent must be small.
MEASURE = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def test_memory_follows_the_workers_and_not_10000_clients(tmp_path):
    def peak(clients, per_round, rounds):
        run = tmp_path / f"{clients}-{per_round}"
        flags = {"clients": clients, "per_round": per_round, "rounds": rounds}
        flags |= {"model": "mlp", "width": 0.25, "partition": "iid", "threads": 2}
        line = command_line(
            "simulate", data=FASHION_MNIST, out=run, quiet=True, **flags
        )
        size = 1024 * int(
            subprocess.check_output([sys.executable, "-c", MEASURE, *line])
        )
        assert turnout(run) == [per_round] * rounds
        print(
            f"\n{per_round} of {clients} clients a round: {size / 1e6:.1f} MB", end=""
        )
        return size

    few = peak(100, 10, 3)
    assert peak(10_000, 10, 100) < 1.1 * few
    assert peak(10_000, 10_000, 1) < 1.5 * few
