# A master and a worker that start together. They save on SIGTERM, and may be preempted after four hours.
apiVersion: kubeflow.org/v1
kind: PyTorchJob
metadata:
  name: train
spec:
  pytorchReplicaSpecs:
    Master: &replica
      replicas: 1
      restartPolicy: OnFailure  # With Never, the operator fails the job when a node is drained or dies.
      template:
        metadata:
          labels:
            tranche/gang: train
            tranche/gang-size: "2"
            tranche/resumable: "true"
            tranche/min-runtime: 4h
          annotations:
            tranche/notice-s: "30"  # Tranche overwrites it when it binds the pod.
        spec:
          schedulerName: tranche
          containers:
            - name: pytorch
              image: your-training-image
              command: [torchrun, train.py]
              env:
                - name: TORCH_ELASTIC_SHUTDOWN_TIMEOUT
                  valueFrom: {fieldRef: {fieldPath: "metadata.annotations['tranche/notice-s']"}}
              resources:
                limits: {nvidia.com/gpu: 8}
    Worker: *replica
