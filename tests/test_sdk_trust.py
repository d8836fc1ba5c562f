"""Options, identities, and whom a device will talk to."""

import base64
import hashlib
import os
import ssl
import subprocess

import pytest

from examples.wire import Join
from tests.sdk.device import (
    ECANCELLED,
    EINVAL,
    EREFUSED,
    finish,
    kill_when_held,
    run,
    start,
)
from tests.sdk.mock import (
    TOKEN,
    Mock,
    Reply,
)

OTHER_PIN = "sha256//" + "A" * 43 + "="
OTHER_TOKEN = "8" * 64


@pytest.fixture
def mock():
    with Mock() as server:
        yield server


@pytest.fixture(scope="module")
def certificate(tmp_path_factory):
    path = tmp_path_factory.mktemp("tls") / "both.pem"
    make = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes"
    names = "-subj /CN=mock -addext subjectAltName=IP:127.0.0.1,DNS:mock.invalid"
    words = [*make.split(), *names.split(), "-keyout", path, "-out", path]
    subprocess.run(words, check=True, capture_output=True)
    return path


@pytest.fixture(scope="module")
def pin(certificate):
    words = ["openssl", "pkey", "-pubout", "-outform", "DER", "-in", certificate]
    digest = hashlib.sha256(subprocess.check_output(words)).digest()
    return "sha256//" + base64.b64encode(digest).decode()


@pytest.fixture
def secure(certificate):
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate)
    with Mock(tls) as server:
        yield server


# These only create a client, which does not use the network.
@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"server": None}, "URL or an invite file"),
        ({"server": "ftp://localhost"}, "must begin with"),
        ({"server": "http://localhost:99999"}, "malformed"),
        ({"server": f"http://localhost/?token={TOKEN}"}, "a query"),
        ({"server": f"http://{TOKEN}@localhost"}, "a user"),
        ({"server": "http://127.0.0.1.invalid"}, "unencrypted"),
        ({"proxy": "http://proxy.invalid"}, "unencrypted"),
        ({"proxy": "http://["}, "proxy's URL"),
        ({"pin": "key.pem"}, "base64"),
        ({"pin": OTHER_PIN}, "needs https"),
        ({"ca_file": "no/such.pem"}, "no/such.pem"),
        ({"token": None}, "a token is needed"),
        ({"token": TOKEN + "\r\nX: y"}, "without spaces"),
        ({"name": "x" * 65}, "1 to 64 bytes"),
        ({"keep": 1.5}, "not 1.5"),
        ({"keep": "nan"}, "not nan"),
        ({"holdout": 1}, "not 1"),
        ({"scaling": "1:0"}, "'1:0'"),
        ({"model_file": "no/such/model"}, "no/such/model"),
        ({"kind": ""}, "either"),
        ({"kind": "data,train"}, "either"),
        ({"kind": "data,evaluate"}, "needs a train"),
        ({"grow": 3}, "RF_CLIENT_OPTIONS_INIT"),
        ({"grow": 8, "later": 1}, "does not have"),
    ],
)
def test_bad_options_are_refused(mock, options, words):
    assert words in run(mock, EINVAL, idle=1, **options)


def test_plain_http_is_for_loopback_or_the_insecure(mock):
    for server in ("http://LOCALHOST", "http://[::1]:1", "http://127.1.2.3"):
        run(mock, idle=1, server=server, name=None)
    run(mock, idle=1, server="http://far.invalid", insecure=1)


def test_older_and_newer_callers_work(mock):
    assert "joined" in run(mock, grow=8)
    assert run(mock, grow=-56) == ""  # it ends before the log callback


def test_an_invite_file_supplies_what_is_not_set(secure, pin, tmp_path):
    invite = tmp_path / "invite"
    options = {"invite_file": invite, "server": None, "token": None}
    invite.write_text(f"format: 1\nserver: {secure.url}\ntoken: {TOKEN}\npin: {pin}\n")
    run(secure, **options)
    assert secure.update
    assert "token is unknown" in run(secure, EREFUSED, **options | {"token": "x"})
    for text, words in [
        ("format: 2", "format 2"),
        (TOKEN, "no 'format'"),
        (f"format: 1\ntoken: {TOKEN}", "no 'server'"),
    ]:
        invite.write_text(text)
        assert words in run(secure, EINVAL, **options)


def test_another_key_is_refused_with_both_pins(secure, pin, certificate):
    out = run(secure, EREFUSED, pin=OTHER_PIN, ca_file=certificate)
    assert f"its pin is {pin}, not {OTHER_PIN}" in out and not secure.seen


def test_a_certificate_must_be_trusted_and_name_the_host(secure, certificate):
    assert "self-signed" in run(secure, EREFUSED)
    renamed = secure.url.replace("127.0.0.1", "localhost")
    out = run(secure, EREFUSED, server=renamed, ca_file=certificate)
    assert "asked for localhost" in out and "127.0.0.1, DNS:mock.invalid" in out
    assert not secure.seen
    run(secure, ca_file=certificate)


def test_only_a_named_proxy_is_used_for_loopback(mock):
    with Mock() as proxy:
        env = os.environ | {"http_proxy": proxy.url, "no_proxy": "", "NO_PROXY": ""}
        run(mock, env=env)
        assert not proxy.seen
        run(mock, env=env | {"no_proxy": "*"}, proxy=proxy.url)
        assert proxy.seen["join"][0].path == mock.url + "/v1/join"


def test_the_credential_is_stored_first_and_outlives_the_token(mock, tmp_path):
    mock.script["join"] = [mock.hold]
    kill_when_held(mock, state_folder=tmp_path)
    identity = tmp_path / "identity.yaml"
    credential = Join.FromString(mock.seen["join"][0].body).credential
    assert credential in identity.read_text() and TOKEN not in identity.read_text()
    assert identity.stat().st_mode & 0o777 == 0o600

    run(mock, state_folder=tmp_path)
    run(mock, state_folder=tmp_path, token=OTHER_TOKEN)
    run(mock, state_folder=tmp_path, token=None)
    tokens = [request.token for request in mock.seen["join"]]
    assert tokens == [TOKEN, TOKEN, OTHER_TOKEN, credential, credential]


def test_a_device_that_is_forgotten_joins_again(mock):
    mock.script["task"], mock.script["shards"] = [Reply(401)], [Reply(401)]
    assert run(mock).count("joined") == 3 and len(mock.credentials) == 1


def test_a_state_folder_serves_one_device_and_one_server(mock, tmp_path):
    mock.script["task"] = [mock.hold]
    first = start(mock, state_folder=tmp_path)
    assert mock.held.wait(60)
    assert "in use" in run(mock, EINVAL, state_folder=tmp_path)
    first.terminate()
    finish(first, ECANCELLED)

    assert "device 'dev'" in run(mock, EINVAL, state_folder=tmp_path, name="other")
    with Mock() as moved:
        for token in (OTHER_TOKEN, None):
            assert mock.url in run(moved, EINVAL, state_folder=tmp_path, token=token)
        assert not moved.seen
        run(moved, state_folder=tmp_path)
        run(moved, state_folder=tmp_path, token=None)
        assert moved.credentials == mock.credentials


def test_an_identity_that_cannot_be_read_is_not_replaced(mock, tmp_path):
    run(mock, idle=1, state_folder=tmp_path)
    identity = tmp_path / "identity.yaml"
    sound = identity.read_text()
    for old, new, words in [
        ("format: 1", "format: 2", "format 2"),
        ('l: "', 'l: "x', "damaged"),
    ]:
        identity.write_text(sound.replace(old, new))
        assert words in run(mock, EINVAL, state_folder=tmp_path)
        assert new in identity.read_text()
