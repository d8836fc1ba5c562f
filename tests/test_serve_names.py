"""Every device of a run has the same features and classes, by name."""

import pytest

import refract
from tests.support import program
from tests.support.serving import (
    FOR_TABLES,
    TINY,
    Device,
    all_end,
    lab_fixture,  # noqa: F401
    replace_text,
    tensor_bytes,
    write_table,
)

LONG = [f"{i:0100}".replace("0", "n") for i in range(400)]


def federate(lab, name, tables, **flags):
    """The devices join in turn, and the server is killed after the first."""
    server = lab.serve(name, clients=len(tables), rounds=2, **flags)
    devices = [lab.client(server, tables[0], name="0")]
    devices[0].says("joined")
    server.kill()
    server = lab.resume(server)
    devices += [lab.client(server, x, name=i) for i, x in enumerate(tables[1:], 1)]
    all_end(server, *devices)
    return tensor_bytes(server.run)


@pytest.mark.parametrize("columns", [list("abcd"), LONG], ids=["input", "long names"])
def test_a_device_with_reversed_columns_trains_the_same_model(lab, columns):
    table = write_table(lab.folder / "a.csv", columns)
    mirror = write_table(lab.folder / "b.csv", columns[::-1])
    flags = TINY | {"test": table} if columns is LONG else FOR_TABLES
    expected = federate(lab, "same", [table, table], **flags)
    assert federate(lab, "run", [table, mirror], **flags) == expected
    scores = [program.refract("eval", lab.run, data=x) for x in (table, mirror)]
    assert scores[0] == scores[1]


def test_a_device_with_other_columns_is_refused_and_told_which(lab):
    server = lab.serve(clients=2, **FOR_TABLES)
    lab.client(server, write_table(lab.folder / "a.csv"), name="a").says("joined")
    server.says("the run takes its 4 features, and their order, from a")
    for columns, words in ("abxd", "'x'"), ("abd", "lacks feature 3 of the model's 4"):
        device = lab.client(
            server, write_table(lab.folder / "b.csv", columns), name="b"
        )
        device.ends(2)
        assert words in device.log
    Device(server, "c").join(feature_hashes=[1, 2, 3, 4]).refuses(412, "other names")
    Device(server, "c").join(feature_hashes=[1]).refuses(422, "names 1 features")
    assert server.status()["clients"] == 1


def test_columns_that_get_their_names_after_the_join_are_compared_too(lab):
    server = lab.serve(clients=2, rounds=2, **FOR_TABLES)
    table = write_table(lab.folder / "a.csv")
    replace_text(table, table.read_text().split("\n", 1)[1])
    device = lab.client(server, table, name="a")
    device.says("joined")
    write_table(table)
    Device(server, "b").join(feature_hashes=[1, 2, 3, 4]).ok()
    device.says("waiting for usable data")
    assert "trained" not in device.log


def test_a_device_without_names_is_warned(lab):
    table = write_table(lab.folder / "a.csv")
    server = lab.serve(test=table, clients=2, **TINY)
    bare = replace_text(lab.folder / "b.csv", table.read_text().split("\n", 1)[1])
    lab.client(server, bare).says("their order cannot be checked")


@pytest.mark.parametrize("kind", ["features", "classes"])
@pytest.mark.binding
def test_python_clients_must_agree_on_their_names(lab, kind):
    server = lab.serve_checkpoint(clients=1, stay=True)

    def run(name, names):
        how = {"server": server.url, "token": server.token, "name": name, kind: names}
        with refract.Client(lambda task: refract.Report(1, 0.5), **how) as client:
            client.run()

    run("first", ["größe", "b"])
    server.kill()
    server = lab.resume(server, stay=True)
    with pytest.raises(
        refract.RefusedError, match="'b' is number 1 here, but number 2"
    ):
        run("second", ["b", "größe"])
    with pytest.raises(TypeError, match="not one string"):
        run("second", "ab")
    run("second", ["größe", "b"])
    assert list(server.devices()) == ["first", "second"]
