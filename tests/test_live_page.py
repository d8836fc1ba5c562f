"""The live page, and the routes behind it."""

import json
import math

import numpy as np
import pytest
from playwright.sync_api import expect

from tests.support.browser import (
    MARKUP,
    PHONE,
    brightness,
    browser_fixture,  # noqa: F401
    fits_its_window,
    lines_of,
    sign_in,
    visit,
)
from tests.support.program import metrics_of, refract
from tests.support.serving import (
    TINY,
    all_end,
    enrol,
    lab_fixture,  # noqa: F401
    write_crowd,
)

ROUTES = ("/v1/history", "/v1/devices", "/v1/spectrum")


def ask(server, path):
    return json.loads(server.ask("GET", path, server.operator).ok())


def test_only_the_operator_gets_what_the_page_shows(lab):
    server = lab.serve_checkpoint(clients=2)
    (device,) = enrol(server, ["kitchen"])
    for route in ROUTES:
        for token in None, server.token, device.credential, server.invite()[1]:
            server.ask("GET", route, token).refuses(401)
    page = server.ask("GET", "/")
    assert page.ok() == server.ask("GET", "/", server.operator).ok()
    assert "default-src 'none'" in page.headers["Content-Security-Policy"]
    for path in "/page/", "/page/../run.yaml", "/page/report.html", "/operator.token":
        server.ask("GET", path).refuses(404)
    for query in "devices?state=lost", "devices?from=-1", "spectrum?layer=x":
        server.ask("GET", f"/v1/{query}", server.operator).refuses(400)
    assert ask(server, "/v1/devices?from=18446744073709551615")["devices"] == []
    assert ask(server, "/v1/spectrum")["layer"] is None


def test_the_spectrum_is_the_one_that_was_drawn_from(lab):
    server = lab.serve_checkpoint(clients=3, strategy="unbiased", keep="0.1,0.5")
    devices = enrol(server, "ab", keep=100) + enrol(server, "c", keep=500)
    devices[0].task()
    found = ask(server, "/v1/spectrum")
    (expected,) = refract("spectrum", lab.run)["layers"]
    values = np.array(expected["singular_values"])
    assert (found["round"], found["layers"]) == (1, ["mid.weight"])
    assert found["layer"]["singular_values"] == pytest.approx(values)
    for device, group in zip(devices[1:], found["layer"]["classes"], strict=True):
        device.task()
        (held,) = (x for x in device.shard()[0].tensors if x.terms)
        pi = np.array(group["probabilities"])
        assert pi.sum() == pytest.approx(held.terms) == group["terms"]
        assert 1 / pi[held.index] == pytest.approx(list(held.omega), rel=1e-5)
    assert ask(server, "/v1/spectrum?layer=1")["layer"] is None


def test_the_time_left_follows_the_interval(lab):
    server = lab.serve_checkpoint(clients=1, rounds=4, round_interval="1h")
    assert server.status()["seconds_left"] is None
    (device,) = enrol(server, "a")
    device.task()
    assert 500 < server.status()["deadline_seconds"] <= 600
    device.work()
    server.reaches(state="pausing")
    assert server.status()["seconds_left"] == pytest.approx(3 * 3600, abs=300)


def test_the_history_outlives_a_restart_and_has_the_devices_scores(lab, data):
    flags = TINY | {"clients": 2, "rounds": 3, "holdout": 0.2, "eval_every": 3}
    server = lab.serve(data=data, stay=True, **flags)
    all_end(*lab.parts(server, data, 2))
    live = ask(server, "/v1/history")
    assert (lab.run / "report.html").exists()
    server.stop()
    scores = (lab.run / "evaluations.jsonl").read_text().splitlines()
    accuracies, weights = np.array(
        [[x["accuracy"], x["examples"]] for x in map(json.loads, scores)]
    ).T
    expected = np.average(accuracies, weights=weights)
    assert live["holdout_accuracy"] == [[3, pytest.approx(expected)]]
    assert live["train_loss"] == [
        [x["round"], x["train_loss"]] for x in metrics_of(lab.run)
    ]
    again = ask(lab.resume(server, stay=True), "/v1/history")
    assert again.keys() == live.keys()
    for key in live:
        np.testing.assert_allclose(again[key], live[key], rtol=1e-6)


def test_the_page_shows_nothing_until_it_has_the_token(lab, browser):
    server = lab.serve_checkpoint(clients=2)
    enrol(server, ["kitchen"])
    with visit(browser, server.url) as page:
        for wrong in server.token, "ünknown":
            sign_in(page, wrong)
            expect(page.locator("#refusal")).to_contain_text("not the operator's")
            assert "kitchen" not in page.content()
        sign_in(page, f" {server.operator} ")
        expect(page.locator("#activity")).to_contain_text("1 of 2 clients are here")
        page.reload()
        expect(page.locator("#devices")).to_contain_text("kitchen")
        assert server.operator not in page.url + page.content()
        with page.expect_navigation():
            page.click("#leave")
        expect(page.locator("#gate")).to_be_visible()
        assert "kitchen" not in page.content()


def test_the_page_follows_a_run_on_a_phone_in_the_dark(lab, browser):
    server = lab.serve_checkpoint(clients=4, rounds=3, strategy="collective")
    *honest, odd = enrol(server, ["a", "b", "w" * 64, MARKUP])
    for device in honest:
        device.work()
    with visit(browser, server.url, **PHONE) as page:
        sign_in(page, server.operator)
        expect(page.locator("#activity")).to_contain_text("3 of 4 clients have")
        expect(page.locator("#waiting")).to_contain_text(f"Straggling: {MARKUP}.")
        first = page.locator("#devices tbody tr").first
        expect(first.locator("td")).to_contain_text(
            [MARKUP, "keep 0.1", "straggling", "ago"]
        )

        task = odd.task()
        odd.task(decline={"task": task.id, "code": "DATA"})
        expect(page.locator("#figures")).to_contain_text("2 of 3")
        page.click("#state-refused")
        expect(page.locator("#devices tbody tr")).to_have_count(1)
        expect(first).to_contain_text("declined in round 1: it has no usable data")
        assert page.locator("img, b").count() == 0

        (record,) = metrics_of(lab.run)
        traffic = lines_of(page, "traffic")
        assert traffic["This run"][0]["y"] == record["bytes_down"] + record["bytes_up"]
        assert traffic["Dense FedAvg"][0]["y"] == record["bytes_dense"]
        assert lines_of(page, "train_loss")["This run"][0]["y"] == 0.5
        assert len(lines_of(page, "singular-values")["Value"]) == 40
        chances = lines_of(page, "probabilities")["keep 0.1: 4 terms"]
        assert sum(x["y"] for x in chances) == pytest.approx(4)
        assert fits_its_window(page)
        assert (
            brightness(page, "backgroundColor") < 40 < 200 < brightness(page, "color")
        )

        server.kill()
        expect(page.locator("#trouble")).to_contain_text("out of date")
        lab.resume(server)
        expect(page.locator("#trouble")).to_be_hidden()


def test_the_page_shows_no_direction_mark_and_no_false_accuracy(lab, browser):
    write_crowd(lab.run, 1)
    registry = lab.run / "devices.jsonl"
    registry.write_text(registry.read_text().replace("device 0", "a\\u202eb"))
    server = lab.serve_checkpoint(clients=2, deadline="1s", holdout=0.1, stay=True)
    (device,) = enrol(server, "c", evaluates=True)
    device.work()
    device.task("EVALUATE")
    device.task(
        "FINISHED", score={"round": 1, "examples": 4, "loss": 2.5, "accuracy": math.nan}
    )
    with visit(browser, server.url) as page:
        sign_in(page, server.operator)
        expect(page.locator("#devices")).to_contain_text("loss 2.5")
        expect(page.locator("#devices")).to_contain_text("a???b")
        assert "\u202e" not in page.content()


def test_ten_thousand_devices_cost_the_page_one_screenful(lab, browser):
    write_crowd(lab.run, 10_000)
    server = lab.serve_checkpoint(clients=10_001)
    assert len(server.ask("GET", "/v1/devices", server.operator).ok()) < 5000
    with visit(browser, server.url) as page:
        sign_in(page, server.operator)
        expect(page.locator("#range")).to_have_text("1 to 25 of 10,000")
        page.click("#next")
        expect(page.locator("#devices td").first).to_have_text("device 25")
        assert page.locator("*").count() < 400
        page.fill("#search", "ICE 9999")
        expect(page.locator("#range")).to_have_text("1 to 1 of 1")
        page.fill("#search", "&state=lost")
        expect(page.locator("#range")).to_have_text("No devices")
