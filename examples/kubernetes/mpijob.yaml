# A launcher without GPUs and two workers, as one job with two roles. It has ended when the launcher has.
apiVersion: kubeflow.org/v2beta1
kind: MPIJob
metadata:
  name: train
spec:
  slotsPerWorker: 8
  mpiReplicaSpecs:
    Launcher:
      replicas: 1
      template:
        metadata: &gang
          labels:
            tranche/gang: train
            tranche/gang-size: "3"
            tranche/resumable: "true"
        spec:
          schedulerName: tranche
          containers:
            - name: launcher
              image: your-training-image
              command: [mpirun, -n, "16", python, train.py]
              resources:
                requests: {cpu: "1"}
    Worker:
      replicas: 2
      template:
        metadata: *gang
        spec:
          schedulerName: tranche
          containers:
            - name: worker
              image: your-training-image
              resources:
                limits: {nvidia.com/gpu: 8}
