"""Where the API server is, and how the launcher proves who it is."""

import base64
import os
import ssl
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from launchers.driver import ClusterError
from launchers.kubernetes.credential_plugin import CredentialPlugin

SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")


@dataclass(frozen=True, slots=True)
class Credentials:
    server: str
    tls: ssl.SSLContext
    token: Callable[[], str]
    """Asked before every call, because the kubelet replaces a service account's token before it expires."""


def in_cluster(folder: Path = SERVICE_ACCOUNT) -> Credentials:
    if not (host := os.environ.get("KUBERNETES_SERVICE_HOST")):
        raise ClusterError("This is not a pod, so name a kubeconfig with --kubeconfig.")
    server = f"https://{f'[{host}]' if ':' in host else host}:{os.environ.get('KUBERNETES_SERVICE_PORT', 443)}"
    try:
        return Credentials(server, ssl.create_default_context(cafile=folder / "ca.crt"), (folder / "token").read_text)
    except OSError as error:
        raise ClusterError(f"The service account in {folder} cannot be read: {error}.") from None


def from_kubeconfig(path: Path, context: str = "") -> Credentials:
    try:
        config = yaml.safe_load(path.read_text())
        chosen = _named(config, "context", context or config["current-context"])
        cluster, user = _named(config, "cluster", chosen["cluster"]), _named(config, "user", chosen["user"]) or {}
        return Credentials(str(cluster["server"]), _tls(cluster, user, path.parent), _token(user, path.parent))
    except KeyError as error:
        raise ClusterError(f"The kubeconfig {path} has no {error}.") from None
    except (yaml.YAMLError, TypeError, AttributeError):
        # The parser's own message would quote the file, which holds secrets.
        raise ClusterError(f"{path} is not a kubeconfig.") from None
    except FileNotFoundError as error:
        named = f"The kubeconfig {path}" + ("" if error.filename == str(path) else f" names {error.filename}, which")
        raise ClusterError(f"{named} does not exist.") from None
    except (OSError, ValueError) as error:
        raise ClusterError(f"The kubeconfig {path} cannot be used: {error}.") from None


def _named(config: Any, kind: str, name: str) -> Any:
    for entry in config[f"{kind}s"] or ():
        if entry["name"] == name:
            return entry[kind]
    raise ValueError(f"it has no {kind} named {name!r}")


def _token(user: Any, folder: Path) -> Callable[[], str]:
    if user.get("auth-provider"):
        raise ValueError("its user has an auth-provider; give it an exec plugin, a token or a client certificate")
    if user.get("exec"):
        return CredentialPlugin(user["exec"], folder.absolute()).token
    if token_file := user.get("tokenFile"):
        return Path(folder, token_file).read_text
    return lambda: str(user.get("token", ""))


def _tls(cluster: Any, user: Any, folder: Path) -> ssl.SSLContext:
    def pem(entry: Any, field: str) -> str:
        if data := entry.get(f"{field}-data"):
            return base64.b64decode(data).decode()
        return str((folder / entry[field]).read_text()) if entry.get(field) else ""

    tls = ssl.create_default_context(cadata=pem(cluster, "certificate-authority") or None)
    if cluster.get("insecure-skip-tls-verify") is True:
        tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE
    if certificate := pem(user, "client-certificate"):
        # The ssl module takes a key only from a file.
        with tempfile.NamedTemporaryFile("w") as file:
            file.write(f"{certificate}\n{pem(user, 'client-key')}")
            file.flush()
            tls.load_cert_chain(file.name)
    return tls
