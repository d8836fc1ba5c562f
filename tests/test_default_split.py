"""How data are split when --partition and --clients do not say."""

import numpy as np
import pytest

from tests.support.program import attempt, refract
from tests.support.serving import (
    TINY,
    all_end,
    lab_fixture,  # noqa: F401
    tensor_bytes,
)


def write(folder, rows, shares=(1, 1), sites=1):
    """A table whose classes have those shares of the rows."""
    random = np.random.default_rng(0)
    labels = random.choice(len(shares), rows, p=np.divide(shares, sum(shares)))
    lines = (
        f"{x:.3f},{y:.3f},site {i % sites},class {label}\n"
        for i, ((x, y), label) in enumerate(
            zip(random.normal(size=(rows, 2)), labels, strict=True)
        )
    )
    (folder / "table.csv").write_text("x,y,site,label\n" + "".join(lines))
    return folder / "table.csv"


def split_of(run):
    options = dict(x.split(": ") for x in (run / "run.yaml").open() if ": " in x)
    return options["partition"].strip('"\n'), int(options["clients"])


@pytest.mark.parametrize(
    ("sites", "flags", "split", "note"),
    [
        (5, {}, ("natural", 5), None),
        (5, {"clients": 3}, ("natural", 3), None),
        (5, {"clients": 8}, ("dirichlet:2.5", 8), "5 owners are too few for 8"),
        (5, {"per_round": 6}, ("dirichlet:2.5", 6), "5 owners are too few for 6"),
        (5, {"partition": "iid"}, ("iid", 3), "among 3 clients and not 100"),
        (1, {}, ("dirichlet:2.5", 3), "among 3 clients"),
        (1, {"validation": 0.8}, ("dirichlet:2.5", 2), "among 2 clients"),
        (1, {"per_round": 4, "absent": 0.5}, ("dirichlet:2.5", 8), "among 8 clients"),
    ],
)
def test_a_run_records_its_split(lab, sites, flags, split, note):
    flags = TINY | {"data": write(lab.folder, 700, sites=sites), "rounds": 1} | flags
    done = attempt("simulate", owner="site", out=lab.run, **flags)
    assert done.returncode == 0 and split_of(lab.run) == split, done.stderr
    assert note in done.stderr if note else "--clients" not in done.stderr


def test_a_resume_keeps_the_split_even_if_it_says_auto(lab):
    flags = TINY | {"data": write(lab.folder, 700, sites=5), "owner": "site"}
    refract("simulate", out=lab.run, partition="iid", clients=7, rounds=1, **flags)
    refract("simulate", out=lab.run, resume=True, partition="auto", rounds=2)
    assert split_of(lab.run) == ("iid", 7)


@pytest.mark.parametrize(
    ("shares", "scheme"),
    [
        ([1] * 2, "dirichlet:2.5"),
        ([1] * 3, "dirichlet:1.1"),
        ([1] * 5, "dirichlet:0.4"),
        ([1] * 10, "dirichlet:0.1"),
        ([1] * 40, "dirichlet:0.1"),
        ([9, 1], "iid"),
    ],
)
def test_most_clients_see_more_than_one_class(tmp_path, shares, scheme):
    table = write(tmp_path, 25000, shares)
    split = refract("data", table, ignore="site", partition="auto")["partition"]
    assert (split["scheme"], split["clients"]) == (scheme, 100)
    assert split["classes"].count(1) < 15


def test_data_shows_the_split_by_owner_unasked(tmp_path):
    split = refract("data", write(tmp_path, 50, sites=5), owner="site")["partition"]
    assert (split["scheme"], split["sizes"]) == ("natural", [10] * 5)


@pytest.mark.parametrize(("sites", "clients"), [(5, 5), (17, 4)])
def test_launch_gives_few_owners_a_process_each(lab, sites, clients):
    flags = TINY | {"data": write(lab.folder, 200, sites=sites), "owner": "site"}
    refract("launch", out=lab.run, rounds=1, **flags)
    assert split_of(lab.run) == ("natural", clients)
    assert tensor_bytes(lab.run) == lab.simulated(clients=clients, rounds=1, **flags)


@pytest.mark.parametrize("sites", [1, 5])
def test_devices_with_a_part_split_as_simulate_does(lab, sites):
    table = write(lab.folder, 200, sites=sites)
    flags = TINY | {"data": table, "owner": "site", "clients": 2, "rounds": 1}
    server = lab.serve(**flags)
    all_end(*lab.parts(server, table, 2, owner="site"), server)
    assert tensor_bytes(lab.run) == lab.simulated(**flags)
