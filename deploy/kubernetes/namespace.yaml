# For each namespace that is mapped to a project: kubectl apply -n NAMESPACE -f namespace.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: tranche-schedule
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: tranche-schedule}
subjects:
  - {kind: ServiceAccount, name: launcher, namespace: tranche}
---
# Gives the pods of submitted jobs their names in DNS, by which replicas and roles find each other.
apiVersion: v1
kind: Service
metadata:
  name: tranche
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    tranche/service: tranche
