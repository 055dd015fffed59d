"""Getting secrets to pods. Many may read a pod, and few a Secret, so a pod itself holds none.

The pods that the launcher creates read theirs from a Secret of their attempt. Those that others create can only be
given an annotation, so their attempt's token goes there sealed, and they read the key from a Secret of the namespace.
"""

import base64
import logging
from collections.abc import Sequence

from launchers import sealed_tokens
from launchers.job_environment import ATTEMPT_TOKEN
from launchers.kubernetes.api import Api, Json, KubernetesRefusal
from launchers.kubernetes.pods import Pod
from launchers.protocol import Decision

KEY_SECRET = "tranche-token-key"
_READ_BY_THE_POLICY = ("NVIDIA_VISIBLE_DEVICES",)
_NO_REPORTS = "Attempt %d cannot report its checkpoints. Apply the latest schedule.yaml: %s"

log = logging.getLogger(__name__)


def references(decision: Decision, first_pod: str) -> dict[str, Json]:
    """The `valueFrom` of each variable. Only the token's is optional."""
    return {
        name: {"secretKeyRef": {"name": first_pod, "key": key, "optional": name == ATTEMPT_TOKEN}}
        for name, key in _keys(decision).items()
    }


def create_for(api: Api, decision: Decision, pods: Sequence[Pod]) -> None:
    """Create the attempt's Secret, before binding. The pods own it, so it is deleted with the last of them."""
    if not (values := _values(decision)):
        return
    owners = [{"apiVersion": "v1", "kind": "Pod", "name": pod.name, "uid": pod.uid} for pod in pods]
    data = {key: values[name] for name, key in _keys(decision).items()}
    try:
        _create(api, pods[0].namespace, {"name": pods[0].name, "ownerReferences": owners}, data)
    except KubernetesRefusal as refusal:
        if refusal.may_pass or values.keys() != {ATTEMPT_TOKEN}:
            raise
        log.warning(_NO_REPORTS, decision.attempt, refusal)


def sealed_token(api: Api, decision: Decision, namespace: str) -> str:
    """Empty if the launcher may not make or read the namespace's key, or the Secret holds no key."""
    try:
        _create(api, namespace, {"name": KEY_SECRET}, {"key": sealed_tokens.new_key()})
        secret = api.call("GET", f"/api/v1/namespaces/{namespace}/secrets/{KEY_SECRET}")
        return sealed_tokens.seal(decision.attempt_token, base64.b64decode(secret.get("data", {}).get("key", "")))
    except (KubernetesRefusal, ValueError) as error:
        log.warning(_NO_REPORTS, decision.attempt, error)
        return ""


def _values(decision: Decision) -> dict[str, str]:
    values = {name: value for name, value in decision.job.environment.items() if name not in _READ_BY_THE_POLICY}
    return values | ({ATTEMPT_TOKEN: decision.attempt_token} if decision.attempt_token else {})


def _keys(decision: Decision) -> dict[str, str]:
    """A Secret's keys allow fewer characters than a variable's name."""
    return {name: f"value-{index}" for index, name in enumerate(_values(decision))}


def _create(api: Api, namespace: str, metadata: Json, data: dict[str, str]) -> None:
    secret = {"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "immutable": True, "stringData": data}
    try:
        api.call("POST", f"/api/v1/namespaces/{namespace}/secrets", secret)
    except KubernetesRefusal as refusal:
        if refusal.status != 409:
            raise
