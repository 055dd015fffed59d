"""A `rediss://` broker must prove who it is."""

import os
import socket
import subprocess
import sys

import pytest

from tests.installation import eventually

PROBE = "import django; django.setup(); from portal.monitoring.readiness import broker; print(broker())"


@pytest.fixture
def redis_port(tmp_path):
    """A real Redis, with a certificate for 127.0.0.1 that nobody has signed."""
    names = "-subj", "/CN=test", "-addext", "subjectAltName=IP:127.0.0.1"
    key = "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-keyout", "key.pem"
    subprocess.run(["openssl", "req", "-x509", *key, "-out", "cert.pem", *names], cwd=tmp_path, check=True)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    tls = f"--tls-port {port} --tls-cert-file cert.pem --tls-key-file key.pem --tls-auth-clients no"
    with (tmp_path / "log").open("w") as log:
        command = ["redis-server", "--port", "0", "--bind", "127.0.0.1", *tls.split()]
        server = subprocess.Popen(command, cwd=tmp_path, stdout=log)
    eventually(lambda: "Ready to accept" in (tmp_path / "log").read_text())
    yield port
    server.kill()
    server.wait()


def test_a_broker_is_used_only_if_its_certificate_is_trusted_and_names_it(redis_port, tmp_path):
    def state_of(url):
        given = {"REDIS_URL": url, "TRANCHE_DATA": str(tmp_path / "data"), "DJANGO_SETTINGS_MODULE": "portal.settings"}
        return subprocess.check_output([sys.executable, "-c", PROBE], env=os.environ | given, text=True).strip()

    trusting = f"?ssl_ca_certs={tmp_path}/cert.pem"
    assert state_of(f"rediss://127.0.0.1:{redis_port}") == "unreachable"
    assert state_of(f"rediss://localhost:{redis_port}{trusting}") == "unreachable"
    assert state_of(f"rediss://127.0.0.1:{redis_port}{trusting}") == "ok"
