"""Addresses, certificates, and what an operator sees of a server."""

import re
import socket
import ssl
import subprocess

import pytest

from tests.support.program import attempt, refract, refusal
from tests.support.serving import (
    TINY,
    all_end,
    enrol,
    lab_fixture,  # noqa: F401
    turnout,
)


def has_ipv6():
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        return False
    return True


def serve(lab, data, **flags):
    return lab.serve(**TINY | {"data": data, "clients": 1, "rounds": 1} | flags)


def certificate_for(folder, names):
    cert, key = folder / "own.crt", folder / "own.key"
    line = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes"
    line += f" -subj /CN=test -addext subjectAltName={names}"
    subprocess.run(
        [*line.split(), "-out", cert, "-keyout", key], check=True, capture_output=True
    )
    return {"cert": cert, "key": key}


@pytest.mark.parametrize("tls", [False, True])
def test_ipv4_ipv6_and_localhost_all_connect_and_the_certificate_names_them(
    lab, data, tls
):
    hosts = ["127.0.0.1", "localhost"] + ["[::1]"] * has_ipv6()
    flags = {"tls": True} if tls else {}
    server = serve(lab, data, listen="localhost:0", clients=len(hosts), **flags)
    trust = {"ca": lab.run / "tls.crt"} if tls else {}
    urls = {host: server.url.replace("localhost", host) for host in hosts}
    all_end(
        *(lab.client(server, data, urls[h], name=h, **trust) for h in hosts), server
    )
    assert turnout(lab.run) == [len(hosts)]


def test_any_other_address_gets_tls_with_ip_names_and_a_lasting_pin(lab, data):
    server = serve(lab, data, listen=":0")
    assert server.url.startswith("https://") and server.contact["pin"] in server.log
    context = ssl.create_default_context(cafile=lab.run / "tls.crt")
    with (
        socket.create_connection(server.address) as line,
        context.wrap_socket(line, server_hostname="127.0.0.1") as secure,
    ):
        assert ("IP Address", "127.0.0.1") in secure.getpeercert()["subjectAltName"]
    assert refract("status", lab.run)["state"] == "gathering"
    server.kill()
    assert lab.resume(server).contact == server.contact


def test_a_client_refuses_a_server_that_it_cannot_trust(lab, data):
    server = serve(lab, data, tls=True)
    pin = server.contact["pin"]
    wrong = pin[:-8] + ("A" if pin[-8] != "A" else "B") + pin[-7:]
    for trust, reason in (({"pin": wrong}, "pin"), ({}, "certificate")):
        client = lab.client(server, data, give_up="1s", **trust)
        client.ends(2)
        assert reason in client.log
    assert refract("status", lab.run)["clients"] == 0


def test_a_certificate_of_ones_own_is_used_and_a_mismatch_names_both_sides(lab, data):
    own = certificate_for(lab.folder, "DNS:localhost,DNS:hub.example")
    server = serve(lab, data, listen="localhost:0", **own)
    assert not (lab.run / "tls.key").exists()
    assert "pin:" not in server.invite()[0].read_text()
    by_address = server.url.replace("localhost", "127.0.0.1")
    client = lab.client(server, data, by_address, ca=own["cert"], give_up="1s")
    client.ends(2)
    assert re.search(
        r"127\.0\.0\.1.*hub\.example|hub\.example.*127\.0\.0\.1", client.log
    )
    all_end(lab.client(server, data, ca=own["cert"]), server)


def test_access_flags_that_cannot_work_are_refused_before_a_run_is_made(lab, data):
    own = certificate_for(lab.folder, "DNS:localhost")
    usual = {"data": data, "out": lab.run, "listen": "127.0.0.1:0"}
    with socket.create_server(("127.0.0.1", 0)) as taken:
        for flags, reason in (
            ({"cert": own["cert"]}, "go together"),
            ({"cert": own["key"], "key": own["cert"]}, "own."),
            ({"tls": True, "insecure": True}, "--insecure"),
            ({"public_url": "hub.example"}, "hub.example"),
            ({"listen": f"127.0.0.1:{taken.getsockname()[1]}"}, "in use"),
            ({"quorum": 3, "per_round": 2}, "quorum"),
            ({"max_devices": 1, "clients": 2}, "--max-devices"),
        ):
            status = 1 if "listen" in flags else 2
            assert reason in refusal("serve", status=status, **usual | flags)
            assert not (lab.run / "run.yaml").exists()


def test_public_url_is_what_devices_are_told(lab, data):
    url = "https://hub.example:8443"
    server = serve(lab, data, public_url=url, tls=True)
    assert server.url == url and url in server.invite()[0].read_text()
    context = ssl.create_default_context(cafile=lab.run / "tls.crt")
    with socket.create_connection(server.address) as line:
        context.wrap_socket(line, server_hostname="hub.example").close()
    assert refract("status", lab.run)["state"] == "gathering"


def test_log_and_status_say_1_of_2_clients(lab):
    server = lab.serve_checkpoint(clients=2)
    (a,) = enrol(server, "a")
    server.says("1 of 2 clients")
    assert "1 of 2 clients" in attempt("status", lab.run).stdout
    facts = {"round": 0, "state": "gathering", "clients": 1}
    assert facts.items() <= refract("status", lab.run).items()
    enrol(server, "b")
    a.work()
    assert "1 of 2 clients have answered" in attempt("status", lab.run).stdout
    server.kill()
    facts = {"state": "stopped", "clients": 2}
    assert facts.items() <= refract("status", lab.run).items()


def test_the_operators_commands_want_a_served_run(lab):
    for command in ("status", "devices"):
        assert "not the folder of a served run" in refusal(command, lab.folder)
    server = lab.serve_checkpoint()
    assert "exists" in refusal("invite", lab.run, out=server.invite()[0])


def test_metrics_follow_the_run_and_healthz_needs_no_token(lab):
    server = lab.serve_checkpoint(clients=1, rounds=2)
    assert server.ask("GET", "/healthz").ok() == b"ok\n"
    assert server.ask("HEAD", "/healthz").ok() == b""
    (a,) = enrol(server, "a")
    update = a.update()
    a.put(update).ok()
    a.task()
    figures = server.figures()
    assert figures.pop("sent_bytes_total") > len(update)
    assert {
        "rounds_done": 1,
        "rounds": 2,
        "updates_awaited": 1,
        "train_loss": 0.5,
        "received_bytes_total": len(update),
        'devices{keep="0.1"}': 1,
        'state{state="training"}': 1,
        'state{state="finished"}': 0,
    }.items() <= figures.items()
    text = a.ask("GET", "/metrics").ok().decode()
    for name in figures:
        assert f"# TYPE refract_{name.split('{')[0]} " in text
