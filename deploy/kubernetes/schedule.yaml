# What the launcher needs to schedule, beside observe.yaml.
# In every namespace, it can tell a pod why it waits, and read its job's deadline and where its volumes are.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: tranche-explain
rules:
  - apiGroups: [""]
    resources: [pods/status]
    verbs: [patch]
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [get, list, watch]
  - apiGroups: [kubeflow.org]
    resources: [pytorchjobs, tfjobs, jaxjobs, xgboostjobs, paddlejobs, mpijobs]
    verbs: [get]
  - apiGroups: [""]
    resources: [persistentvolumeclaims]
    verbs: [list, watch]
  # patch: giving a free local volume to a claim that waits for its pod's node.
  - apiGroups: [""]
    resources: [persistentvolumes]
    verbs: [list, watch, patch]
  - apiGroups: [storage.k8s.io]
    resources: [storageclasses]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: tranche-explain
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: tranche-explain}
subjects:
  - {kind: ServiceAccount, name: launcher, namespace: tranche}
---
# The rest holds only in the namespaces to which namespace.yaml is applied.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: tranche-schedule
rules:
  - apiGroups: [""]
    resources: [pods/binding]
    verbs: [create]
  # create: jobs that are submitted to Tranche. patch: time limits, and keeping a Job from counting an eviction.
  - apiGroups: [""]
    resources: [pods]
    verbs: [create, patch, delete]
  - apiGroups: [""]
    resources: [pods/log]
    verbs: [get]
  # create: a submitted job's environment and token, and the key that seals other jobs' tokens. It reads no other Secret.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [create]
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [tranche-token-key]
    verbs: [get]
  # Telling a claim its pod's node.
  - apiGroups: [""]
    resources: [persistentvolumeclaims]
    verbs: [patch]
  # Suspending a job that has ended in Tranche.
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [patch]
  - apiGroups: [kubeflow.org]
    resources: [pytorchjobs, tfjobs, jaxjobs, xgboostjobs, paddlejobs, mpijobs]
    verbs: [patch]
  - apiGroups: [jobset.x-k8s.io]
    resources: [jobsets]
    verbs: [get, patch]
  - apiGroups: [trainer.kubeflow.org]
    resources: [trainjobs]
    verbs: [patch]
