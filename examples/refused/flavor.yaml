# Asks for hardware that the policy keeps for others.
apiVersion: batch/v1
kind: Job
metadata:
  name: wants-h100
  namespace: ml-vision
  labels: {cost-center: cc-100}
spec:
  parallelism: 1
  completions: 1
  template:
    spec:
      restartPolicy: Never
      nodeSelector: {nvidia.com/gpu.product: NVIDIA-H100-80GB-HBM3}
      containers:
        - name: train
          image: ghcr.io/acme/train:1.4
          resources:
            limits: {nvidia.com/gpu: 4}
