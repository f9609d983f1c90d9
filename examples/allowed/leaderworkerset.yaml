# Two groups of two pods. Kueue admits each group on its own.
apiVersion: leaderworkerset.x-k8s.io/v1
kind: LeaderWorkerSet
metadata:
  name: serve
  namespace: ml-vision
  labels: {cost-center: cc-200}
spec:
  replicas: 2
  startupPolicy: LeaderCreated
  rolloutStrategy: {type: RollingUpdate}
  leaderWorkerTemplate:
    size: 2
    workerTemplate:
      spec:
        nodeSelector: {nvidia.com/gpu.product: NVIDIA-L4}
        containers:
          - name: server
            image: ghcr.io/acme/vllm:0.12
            resources:
              limits: {nvidia.com/gpu: 1}
