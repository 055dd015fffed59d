import base64
import json
import ssl
import threading
from contextlib import closing, suppress

import httpx
import pytest

from launchers.driver import ClusterError
from launchers.kubernetes import api as api_module
from launchers.kubernetes.api import Api
from launchers.kubernetes.credentials import Credentials, from_kubeconfig, in_cluster
from launchers.kubernetes.doctor import examine
from launchers.kubernetes.informer import Mirror
from tests.installation import eventually

NODES = "/api/v1/nodes"


def name_of(node):
    return node["metadata"]["name"]


def shows(mirror, names):
    def look():
        with suppress(ClusterError):
            mirror.require_current()
            mirror.catch_up()
            return sorted(mirror.items) == list(names)

    return eventually(look)


def scripted(answer):
    api = Api(Credentials("https://127.0.0.1", ssl.create_default_context(), lambda: ""))
    api._http = httpx.Client(transport=httpx.MockTransport(answer))
    return api


def page(*names, **metadata):
    items = [{"metadata": {"name": name}} if name else {} for name in names]
    return {"metadata": {"resourceVersion": "5", **metadata}, "items": items}


def test_an_expired_watch_is_followed_by_a_new_paged_listing(plane, monkeypatch):
    # The API server can replay all that has happened to nodes. For a kind that is defined later, version 1 is too old.
    schema = {"name": "v1", "served": True, "storage": True, "schema": {"openAPIV3Schema": {"type": "object"}}}
    spec = {"group": "example.org", "scope": "Cluster", "names": {"kind": "Rack", "plural": "racks"}}
    definition = {"metadata": {"name": "racks.example.org"}, "spec": spec | {"versions": [schema]}}
    plane.call("POST", "/apis/apiextensions.k8s.io/v1/customresourcedefinitions", definition)
    racks, has_changed, versions = "/apis/example.org/v1/racks", threading.Event(), []
    eventually(lambda: plane.http.get(racks).is_success)
    monkeypatch.setattr(api_module, "PAGE_SIZE", 1)

    def add(name):
        plane.call("POST", racks, {"apiVersion": "example.org/v1", "kind": "Rack", "metadata": {"name": name}})

    class FallingBehind(Api):
        def watch(self, path, version):
            versions.append(version)
            has_changed.wait(60)
            return super().watch(path, "1" if version == versions[0] else version)

    add("a")
    add("b")
    api = FallingBehind(from_kubeconfig(plane.kubeconfig(plane.admin_token)))
    with closing(Mirror(api, racks, name_of).start()) as mirror:
        eventually(lambda: versions)
        plane.call("DELETE", f"{racks}/a")
        add("c")
        has_changed.set()
        shows(mirror, "bc")
        assert len(set(versions)) > 1
        add("d")
        shows(mirror, "bcd")


def test_a_watch_resumes_from_its_bookmark_and_passes_over_what_cannot_be_read():
    asked = []

    def answer(request):
        asked.append(request.url.params.get("resourceVersion"))
        if len(asked) == 1:
            return httpx.Response(200, json=page("a", None))
        events = [
            ("ADDED", {"name": "b", "resourceVersion": "6", "note": "\x85"}),
            ("BOOKMARK", {"resourceVersion": "9"}),
        ]
        lines = [json.dumps({"type": kind, "object": {"metadata": data}}, ensure_ascii=False) for kind, data in events]
        return httpx.Response(200, text="\n".join(lines) + "\n")

    with closing(Mirror(scripted(answer), NODES, name_of).start()) as mirror:
        shows(mirror, "ab")
        eventually(lambda: len(asked) >= 3)
    assert asked[:3] == [None, "5", "9"]


@pytest.mark.parametrize(
    ("status", "text"), [(410, '{"message": "expired"}'), (200, '{"items": [{"meta'), (200, "{}"), (503, "busy")]
)
def test_a_listing_that_breaks_off_shows_nothing(status, text):
    calls = []

    def answer(request):
        calls.append(request)
        if "continue" in request.url.params:
            return httpx.Response(status, text=text)
        return httpx.Response(200, json=page("a", **{"continue": "more"}))

    with closing(Mirror(scripted(answer), NODES, name_of).start()) as mirror:
        with pytest.raises(ClusterError):
            mirror.require_current()
        mirror.catch_up()
        assert (mirror.items, len(calls) >= 2) == ({}, True)


def test_a_service_account_is_read_again_when_its_token_is_replaced(plane, tmp_path, monkeypatch):
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", plane.url.rpartition(":")[2])
    (tmp_path / "ca.crt").write_text(plane.certificate.read_text())
    (tmp_path / "token").write_text("expired")
    api = Api(in_cluster(tmp_path))
    with pytest.raises(ClusterError, match="credentials"):
        api.call("GET", NODES)
    (tmp_path / "token").write_text(plane.token() + "\n")
    assert api.call("GET", NODES)["kind"] == "NodeList"


def test_a_kubeconfig_may_hold_its_certificates_inline(plane):
    path = plane.kubeconfig()
    config = json.loads(path.read_text())
    certificate, key = (
        base64.b64encode(each.read_bytes()).decode() for each in sorted(plane.folder.glob("apiserver.*"))
    )
    config["clusters"][0]["cluster"] = {"server": plane.url, "certificate-authority-data": certificate}
    config["users"][0]["user"] |= {"client-certificate-data": certificate, "client-key-data": key}
    path.write_text(json.dumps(config))
    assert Api(from_kubeconfig(path)).call("GET", NODES)["kind"] == "NodeList"


def test_a_kubeconfigs_plugin_is_asked_again_when_its_token_has_expired(plane, tmp_path):
    path, answer = plane.kubeconfig(), tmp_path / "answer"
    config = json.loads(path.read_text())
    plugin = {"apiVersion": "client.authentication.k8s.io/v1", "command": "sh", "args": ["-c", 'cat "$ANSWER"']}
    config["users"][0]["user"] = {"exec": plugin | {"env": [{"name": "ANSWER", "value": str(answer)}]}}
    path.write_text(json.dumps(config))
    api = Api(from_kubeconfig(path))
    with pytest.raises(ClusterError, match=r"plugin sh has failed.*No such file"):
        api.call("GET", NODES)
    answer.write_text(json.dumps({"status": {"token": "old", "expirationTimestamp": "2020-01-01T00:00:00Z"}}))
    with pytest.raises(ClusterError, match="credentials"):
        api.call("GET", NODES)
    answer.write_text(json.dumps({"status": {"token": plane.token()}}))
    api.call("GET", NODES)
    answer.unlink()
    assert api.call("GET", NODES)["kind"] == "NodeList"


def test_the_doctor_names_a_server_that_answers_only_with_errors():
    with pytest.raises(ClusterError, match="status 503"):
        examine(scripted(lambda _: httpx.Response(503)))


_CONTEXT = """
current-context: c
contexts: [{name: c, context: {cluster: k, user: u}}]
clusters: [{name: k, cluster: {server: s}}]
"""


@pytest.mark.parametrize(
    ("text", "why"),
    [
        ("token: [hunter2", "is not a kubeconfig"),
        ("", "is not a kubeconfig"),
        ("kind: Config", "has no 'current-context'"),
        (_CONTEXT + "users: []", "no user named 'u'"),
        (_CONTEXT + "users: [{name: u, user: {auth-provider: {name: oidc}}}]", "auth-provider"),
        (_CONTEXT + "users: [{name: u, user: {client-certificate: gone}}]", "gone, which does not exist"),
    ],
)
def test_a_kubeconfig_that_cannot_be_used_is_refused_without_quoting_it(tmp_path, text, why):
    (tmp_path / "config").write_text(text)
    with pytest.raises(ClusterError, match=why) as refusal:
        from_kubeconfig(tmp_path / "config")
    assert "hunter2" not in str(refusal.value)
