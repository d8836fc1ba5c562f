"""Who can read a run's records, and that its report is current."""

import stat

from tests.support.program import refract
from tests.support.serving import TINY, enrol, lab_fixture, until  # noqa: F401

PRIVATE = {"dp_epsilon": 8, "dp_noise": 5, "scaling": "none"}


def test_only_its_owner_reads_a_private_runs_records(lab, data):
    flags = TINY | PRIVATE | {"data": data, "clients": 2, "rounds": 2, "holdout": 0.1}
    refract("launch", out=lab.run, **flags)
    refract("report", lab.run, out=lab.folder / "page.html")
    names = ["metrics.jsonl", "evaluations.jsonl", "report.html", "spool"]
    names += ["holdout.jsonl"]
    names += ["events.out.tfevents.0.refract", "fingerprints.json", "../page.html"]

    def open_to_others():
        return [x for x in names if stat.S_IMODE((lab.run / x).stat().st_mode) & 0o77]

    assert open_to_others() == []
    for name in names[:3]:
        (lab.run / name).chmod(0o644)
    refract("launch", out=lab.run, resume=True)
    assert open_to_others() == []


def test_the_report_has_the_last_scores_while_the_server_stays(lab):
    server = lab.serve_checkpoint(holdout=0.2, stay=True)
    devices = enrol(server, "ab", evaluates=True)
    for device in devices:
        device.work()
    for device, loss in zip(devices, [0.25, 1.0625], strict=True):
        device.task("EVALUATE")
        score = {"round": 1, "examples": 10, "accuracy": 0.5, "loss": loss}
        device.task("FINISHED", score=score)
    until(lambda: "0.65625" in (lab.run / "report.html").read_text())
    assert server.child.poll() is None


def test_a_restless_device_cannot_fill_the_disk(lab):
    server = lab.serve_checkpoint(clients=9, keep="0.1,0.4")
    device, other = enrol(server, "ab")
    for _ in range(150):
        device.poll(leaving=True).ok()
        with server.connect() as connection:  # a poll that is not waited for
            bearer = {"Authorization": f"Bearer {device.credential}"}
            connection.request("POST", "/v1/task", b"", bearer)
            until(lambda: server.status()["present"] == 2)
    answers = [other.join(keep=100 + 300 * (i % 2)).status for i in range(150)]
    assert answers[0] == 200 and 429 in answers
    assert len((lab.run / "devices.jsonl").read_text().splitlines()) <= 302
    assert server.log.count("has left") == 100
