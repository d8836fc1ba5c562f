"""Nothing that a device reads leaves it, but for its updates and scores."""

import json
import shutil

import pytest
from PIL import Image

import refract
from tests.support.program import metrics_of, snapshot
from tests.support.serving import (
    FOR_TABLES,
    Device,
    enrol,
    lab_fixture,  # noqa: F401
    replace_text,
    write_table,
)

MARKER = "zq7marker"
COLUMNS = [MARKER + x for x in "abcd"]


def with_cell(lines, row, column, text):
    cells = lines[row].split(",")
    cells[column] = text
    return [*lines[:row], ",".join(cells), *lines[row + 1 :]]


# Each takes a sound table's lines.
FLAWS = {
    "feature": lambda x: with_cell(x, 5, 1, MARKER),
    "label": lambda x: with_cell(x, 5, 4, MARKER),
    "header": lambda x: with_cell(x, 0, 1, MARKER + "other"),
    "first row": lambda x: with_cell(x[1:], 0, 1, MARKER),
    "no label": lambda x: [f"{y.rsplit(',', 1)[0]},{MARKER}{len(y) % 2}" for y in x],
    "extra column": lambda x: [f"{MARKER},{y}" for y in x],
    "long row": lambda x: [*x, f"1,2,3,4,no,{MARKER}"],
    "half a line": lambda x: [*x, f"1,{MARKER}"],
    "open quote": lambda x: [*x, f'1,2,3,4,"{MARKER}'],
    "prose": lambda x: [f"Dear {MARKER}, it is a long time since I wrote."] * 30,
    "only a header": lambda x: x[:1],
    "empty": lambda x: [],
}


class Site:
    """A server, and a device's table behind a proxy that records."""

    def __init__(self, lab, **flags):
        self.lab = lab
        self.server = lab.serve(**FOR_TABLES | flags)
        self.proxy = lab.proxy(self.server)
        (lab.folder / MARKER).mkdir()
        self.path = write_table(lab.folder / MARKER / f"{MARKER}.csv", COLUMNS)
        self.lines = self.path.read_text().splitlines()

    def spoil(self, flaw):
        replace_text(self.path, "\n".join(FLAWS[flaw](self.lines)))

    def start(self, name):
        state = self.path.parent / name
        return self.lab.client(
            self.server, self.path, self.proxy.url, name=name, state=state
        )

    def assert_no_leak(self):
        assert b"POST /v1/join" in self.proxy.sent
        assert MARKER.encode() not in self.proxy.sent
        assert MARKER not in self.server.log
        assert not [x for x in snapshot(self.lab.run).values() if MARKER.encode() in x]


def test_no_flaw_leaks_before_a_device_has_joined(lab):
    site = Site(lab, clients=99)
    site.start("sound").says("joined")
    for flaw in FLAWS:
        site.spoil(flaw)
        device = site.start(flaw)
        device.ends(2)
        assert MARKER in device.log, flaw
    site.assert_no_leak()


def test_no_flaw_leaks_after_it_has_joined(lab):
    site = Site(lab, clients=2, rounds=99, holdout=0.3, eval_every=1, quorum=1)
    device = site.start("device")
    device.says("joined")
    (pacer,) = enrol(site.server, ["pacer"])
    device.says("round 1 of 99: trained")
    for number, flaw in enumerate([*FLAWS, "gone"], 2):
        if flaw in FLAWS:
            site.spoil(flaw)
        else:
            site.path.unlink()
        pacer.work(step=0)
        device.says(f"round {number} of 99: declined")
    assert "no score" in device.log and device.log.count(MARKER) >= len(FLAWS)
    assert metrics_of(lab.run)[-1]["refusals"][0]["detail"] == "it has no usable data"

    device.stop()
    for flaw in FLAWS:
        site.spoil(flaw)
        device = site.start("device")
        device.says("joined")
        device.stop()
    site.assert_no_leak()


def test_a_folder_of_images_does_not_send_its_folders_names(lab):
    image = Image.new("L", (4, 4))
    site = Site(lab, input="1x4x4")
    site.path = site.path.with_suffix("")
    (site.path / "no").mkdir(parents=True)
    image.save(site.path / "no/a.png")
    shutil.copytree(site.path / "no", site.path / MARKER)
    device = site.start("device")
    device.ends(2)
    assert f"the class '{MARKER}'" in device.log
    site.assert_no_leak()


@pytest.mark.binding
def test_what_a_callback_says_stays_in_the_devices_log(lab, caplog):
    site = Site(lab, clients=1)

    def train(task):
        if MARKER in caplog.text:
            raise KeyError(MARKER)
        raise refract.Decline(MARKER)

    how = {"server": site.proxy.url, "token": site.server.token}
    with refract.Client(train, **how) as client, pytest.raises(KeyError):
        client.run()
    site.assert_no_leak()
    assert f"declined: {MARKER}" in caplog.text
    site.server.says("its training code passed the task up")


def test_a_server_keeps_no_text_that_a_device_sends(lab):
    server = lab.serve(clients=2, rounds=1, stay=True, **FOR_TABLES)
    for data in {"classes": [MARKER]}, {"scaling": MARKER}:
        Device(server, "c").join(data=data).refuses(422)
    a, b = enrol(server, "ab")
    a.work()
    b.task("FINISHED", decline={"task": b.task().id, "reason": MARKER})
    shown = json.dumps(server.devices())
    server.stop()
    assert MARKER not in shown + server.log + json.dumps(metrics_of(lab.run))
    assert "it gave no reason" in shown and server.log.count("is refused") == 2
