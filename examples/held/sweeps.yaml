# Each is allowed at apply. Beside the jobs in ../allowed, the team's cap has room for one.
apiVersion: batch/v1
kind: Job
metadata:
  name: sweep-a
  namespace: ml-vision
  labels: {cost-center: cc-100}
  annotations: {gpugate.dev/estimated-hours: "2"}
spec:
  parallelism: 3
  completions: 3
  template:
    spec:
      restartPolicy: Never
      containers:
        - name: train
          image: ghcr.io/acme/train:1.4
          resources:
            limits: {nvidia.com/gpu: 8}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: sweep-b
  namespace: ml-vision
  labels: {cost-center: cc-100}
  annotations: {gpugate.dev/estimated-hours: "2"}
spec:
  parallelism: 3
  completions: 3
  template:
    spec:
      restartPolicy: Never
      containers:
        - name: train
          image: ghcr.io/acme/train:1.4
          resources:
            limits: {nvidia.com/gpu: 8}
