# Set the image and TRANCHE_URL, and first store a launcher's token:
#   kubectl -n tranche create secret generic launcher --from-file=token=FILE
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: launcher
  namespace: tranche
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: 1Gi}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: launcher
  namespace: tranche
spec:
  # One at a time: a second would fence off the first.
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels: {app.kubernetes.io/name: tranche-launcher}
  template:
    metadata:
      labels: {app.kubernetes.io/name: tranche-launcher}
    spec:
      serviceAccountName: launcher
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: launcher
          image: tranche  # Any image in which Tranche is installed.
          command: [tranche, launcher, kubernetes, --records=/var/lib/tranche]
          env:
            - name: TRANCHE_URL
              value: https://tranche.example.org
            - name: TRANCHE_TOKEN
              valueFrom:
                secretKeyRef: {name: launcher, key: token}
          resources:
            requests: {cpu: 250m, memory: 256Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: records, mountPath: /var/lib/tranche}
      volumes:
        - name: records
          persistentVolumeClaim: {claimName: launcher}
