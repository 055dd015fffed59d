# The way back. A pod cannot change its scheduler, so this runs Kubernetes' own under the name `tranche`.
# Apply it only once the launcher observes or has stopped. Set the image's tag to your cluster's version.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: stand-in
  namespace: tranche
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: tranche-stand-in
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "system:kube-scheduler"}
subjects:
  - {kind: ServiceAccount, name: stand-in, namespace: tranche}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: tranche-stand-in-volumes
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "system:volume-scheduler"}
subjects:
  - {kind: ServiceAccount, name: stand-in, namespace: tranche}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: stand-in
  namespace: tranche
data:
  scheduler.yaml: |
    apiVersion: kubescheduler.config.k8s.io/v1
    kind: KubeSchedulerConfiguration
    leaderElection: {leaderElect: false}
    profiles:
      - schedulerName: tranche
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: stand-in
  namespace: tranche
spec:
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels: {app.kubernetes.io/name: tranche-stand-in}
  template:
    metadata:
      labels: {app.kubernetes.io/name: tranche-stand-in}
    spec:
      serviceAccountName: stand-in
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: scheduler
          image: registry.k8s.io/kube-scheduler:v1.34.3
          command: [kube-scheduler, --secure-port=0, --config=/etc/stand-in/scheduler.yaml]
          resources:
            requests: {cpu: 100m, memory: 128Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /etc/stand-in}
      volumes:
        - name: config
          configMap: {name: stand-in}
