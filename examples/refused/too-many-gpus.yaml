# Ten pods of four GPUs are more than one workload may have.
apiVersion: batch/v1
kind: Job
metadata:
  name: too-large
  namespace: ml-vision
  labels: {cost-center: cc-100}
spec:
  parallelism: 10
  completions: 10
  template:
    spec:
      restartPolicy: Never
      containers:
        - name: train
          image: ghcr.io/acme/train:1.4
          resources:
            limits: {nvidia.com/gpu: 4}
