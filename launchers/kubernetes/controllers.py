"""The objects that make pods, and which kinds of them the launcher knows how to handle."""

from dataclasses import dataclass
from urllib.parse import quote

from launchers.kubernetes.api import Json

_KUBEFLOW_JOBS = ("PyTorchJob", "TFJob", "JAXJob", "XGBoostJob", "PaddleJob")
_OWNERS_OF_JOBS = (("jobset.x-k8s.io", "JobSet"), ("trainer.kubeflow.org", "TrainJob"), ("kubeflow.org", "MPIJob"))


@dataclass(frozen=True, slots=True)
class Controller:
    uid: str
    name: str
    api_version: str
    kind: str

    @property
    def is_job(self) -> bool:
        return (self.api_version, self.kind) == ("batch/v1", "Job")

    @property
    def is_kubeflow_job(self) -> bool:
        return self.is_mpi_job or (self.api_version == "kubeflow.org/v1" and self.kind in _KUBEFLOW_JOBS)

    @property
    def is_mpi_job(self) -> bool:
        return self.api_version.startswith("kubeflow.org/") and self.kind == "MPIJob"

    @property
    def counts_pods(self) -> bool:
        """It takes the end of a pod for a success or a failure."""
        return self.is_job or self.is_kubeflow_job

    @property
    def resumes_its_jobs(self) -> bool:
        """Suspending what it has made does not last."""
        return (self.api_version.partition("/")[0], self.kind) in _OWNERS_OF_JOBS

    def path(self, namespace: str) -> str:
        return f"/apis/{self.api_version}/namespaces/{namespace}/{self.kind.lower()}s/{quote(self.name, safe='')}"


def controller_of(metadata: Json) -> Controller | None:
    for owner in metadata.get("ownerReferences") or ():
        if owner.get("controller"):
            return Controller(owner["uid"], owner["name"], owner["apiVersion"], owner["kind"])
    return None
