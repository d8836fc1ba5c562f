"""A device on a bad line, and one that is killed."""

import numpy as np
import pytest
from safetensors.numpy import load_file

from tests.sdk.device import (
    ECANCELLED,
    ENETWORK,
    finish,
    kill_when_held,
    run,
    start,
)
from tests.sdk.mock import (
    FRAME,
    HANG_UP,
    Mock,
    Reply,
    parcel,
    tensor,
    training,
)


@pytest.fixture
def mock():
    with Mock() as server:
        yield server


def has_update(mock, step=1):
    values = mock.values()["w"]
    return np.array_equal(values, np.arange(len(values)) + step)


def offsets(mock):
    return [int(x) // FRAME for x in mock.headers_of("put", "Upload-Offset")]


def flipped(body, at):
    return body[:at] + bytes([body[at] ^ 1]) + body[at + 1 :]


def test_failures_are_waited_out_and_logged_once(mock):
    mock.script["join"] = [HANG_UP, Reply(429), Reply(502)]
    mock.script["shards"], mock.script["put"] = [Reply(503)], [Reply(507)]
    out = run(mock)
    assert out.count("no contact") == out.count("in contact again") == 1
    assert has_update(mock)


def test_a_device_gives_up_if_told_to(mock):
    mock.script["put"] = [Reply(500, b"the disk is on fire\n")] * 99
    assert "after 0.2 s: the disk is on fire" in run(mock, ENETWORK, give_up_ms=200)


def test_a_lost_goodbye_is_no_failure(mock):
    mock.tasks, mock.script["task"] = [], [None, Reply(503), Reply(403)]
    run(mock)
    assert [poll.goodbye for poll in mock.polls()] == [False, True, True]


@pytest.mark.parametrize("route", ["task", "shards", "put"])
def test_cancelling_ends_a_request_that_is_never_answered(mock, route):
    mock.script[route] = [mock.hold]
    device = start(mock)
    assert mock.held.wait(60)
    device.terminate()
    assert "warning" not in finish(device, ECANCELLED)


def test_cancelling_ends_a_back_off_or_else_the_next_call(mock):
    assert f"first call: {ECANCELLED}" in run(mock, cancel_first=1)
    mock.script["join"] = [HANG_UP] * 99
    device = start(mock)
    assert "no contact" in device.stdout.readline()
    device.terminate()
    finish(device, ECANCELLED)


def test_a_download_resumes_at_the_last_sound_frame(mock):
    mock.script["shards"] = [
        mock.altered("shards", cut=FRAME + 99),
        mock.altered("shards", body=flipped(mock.shard[FRAME:], 2 * FRAME + 5)),
    ]
    run(mock)
    ranges = [None, f"bytes={FRAME}-", f"bytes={3 * FRAME}-"]
    assert mock.headers_of("shards", "Range") == ranges and has_update(mock)


@pytest.mark.parametrize(
    "changes",
    [{"headers": {"Content-Range": "bytes 0-9/10"}}, {"headers": {}}, {"status": 416}],
)
def test_a_download_starts_over_if_it_is_not_continued(mock, changes):
    mock.script["shards"] = [
        mock.altered("shards", cut=FRAME),
        mock.altered("shards", **changes),
    ]
    run(mock)
    assert mock.headers_of("shards", "Range")[2] is None and has_update(mock)


def test_a_server_may_ignore_a_range(mock):
    mock.script["shards"] = [mock.altered("shards", cut=FRAME), Reply(200, mock.shard)]
    run(mock)
    assert len(mock.seen["shards"]) == 2 and has_update(mock)


def test_a_model_that_changes_half_way_is_fetched_afresh(mock, tmp_path):
    def improve(request):
        mock.best, mock.etag = parcel([tensor("w", 200, 100)], 0, scale=2), '"2"'
        return mock.model(request)

    mock.script["model"] = [mock.altered("model", cut=2 * FRAME), improve]
    run(mock, fetch=tmp_path / "m")
    assert mock.headers_of("model", "If-Match") == [None, '"1"', None]
    assert np.array_equal(load_file(tmp_path / "m")["w"].flat, 2 * np.arange(20000))


@pytest.mark.parametrize(
    ("route", "reply", "words"),
    [
        (
            "shards",
            Reply(200, b"x" * 99, {"Content-Length": 2**40}),
            "at most 8589934592",
        ),
        ("shards", Reply(200, b"short"), "no parcel has"),
        ("shards", Reply(200), "ends too soon"),
        ("shards", Reply(206, b"x" * 99), "not what we asked for"),
        ("put", Reply(202), "Upload-Offset of ''"),
        ("put", Reply(202, headers={"Upload-Offset": 5}), "of '5'"),
        (
            "put",
            Reply(202, headers={"Upload-Offset": 2 * FRAME}),
            "does not end a frame",
        ),
    ],
    ids=lambda x: x if isinstance(x, str) else "",
)
def test_senseless_headers_end_the_run(mock, route, reply, words):
    mock.script[route] = [reply]
    assert words in run(mock, ENETWORK)


def test_nothing_past_max_bytes_is_stored(mock, tmp_path):
    run(mock, ENETWORK, max_bytes=len(mock.shard) - 1, state_folder=tmp_path)
    assert (tmp_path / "download").stat().st_size == 0
    run(mock, max_bytes=len(mock.shard), state_folder=tmp_path)


def test_an_upload_goes_on_from_where_the_server_stands(mock):
    mock.script["put"] = [None, mock.put_one_frame, Reply(400), Reply(409), Reply(401)]
    assert run(mock).count("trained with") == 1
    assert sorted(set(offsets(mock))) == [0, 1, 2] and offsets(mock).count(0) == 1
    assert has_update(mock)


def test_an_upload_goes_in_pieces_that_a_proxy_accepts(mock):
    mock.shard = parcel([tensor("w", 1000, 1000)])
    mock.script["put"] = [None, None, Reply(413)]
    run(mock)
    assert offsets(mock) == [0, 1, 129, 129, 193] and has_update(mock)
    assert mock.headers_of("put", "Expect")[:2] == [None, "100-continue"]


def test_a_restarted_device_resumes_its_download(mock, tmp_path):
    mock.script["shards"] = [mock.altered("shards", cut=3 * FRAME), mock.hold]
    kill_when_held(mock, state_folder=tmp_path)
    stored = tmp_path / "download"
    stored.write_bytes(flipped(stored.read_bytes(), 2 * FRAME))
    run(mock, state_folder=tmp_path)
    assert mock.headers_of("shards", "Range")[-1] == f"bytes={2 * FRAME}-"
    assert has_update(mock) and stored.stat().st_size == 0


def test_a_restarted_device_sends_its_update_without_training(mock, tmp_path):
    mock.script["put"] = [None, mock.hold]
    kill_when_held(mock, state_folder=tmp_path)
    assert "trained with" not in run(mock, state_folder=tmp_path, step=2)
    assert offsets(mock) == [0, 1, 1] and has_update(mock)


@pytest.mark.parametrize("change", ["update", "update.label", "recipe"])
def test_a_spoiled_update_is_trained_again_and_sent_from_its_start(
    mock, tmp_path, change
):
    mock.script["put"] = [None, mock.hold, Reply(503)]
    kill_when_held(mock, state_folder=tmp_path)
    if change == "recipe":
        mock.tasks = [training(recipe={"rate": 0.25})]
    else:
        (tmp_path / change).write_bytes(flipped((tmp_path / change).read_bytes(), -9))
    run(mock, state_folder=tmp_path, step=2)
    assert offsets(mock) == [0, 1, 0, 0, 1] and has_update(mock, step=2)
