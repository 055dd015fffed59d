# The launcher's account, and all that `--observe` needs: it can read nodes and pods, and change nothing.
apiVersion: v1
kind: Namespace
metadata:
  name: tranche
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: launcher
  namespace: tranche
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: tranche-observe
rules:
  - apiGroups: [""]
    resources: [nodes]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list, watch]
  # For `tranche doctor`.
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingadmissionpolicies, validatingadmissionpolicybindings]
    resourceNames: [tranche-gpu-pods, tranche-bindings]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: tranche-observe
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: tranche-observe}
subjects:
  - {kind: ServiceAccount, name: launcher, namespace: tranche}
