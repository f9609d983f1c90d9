# All that a new team needs. Its jobs get these labels, and may not give other values.
apiVersion: v1
kind: Namespace
metadata:
  name: ml-robots
  labels: {team: robots, cost-center: cc-2077}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: LocalQueue
metadata: {name: gpu, namespace: ml-robots}
spec: {clusterQueue: gpus}
---
# The policy sends jobs of 16 GPUs or more here.
apiVersion: kueue.x-k8s.io/v1beta2
kind: LocalQueue
metadata: {name: large, namespace: ml-robots}
spec: {clusterQueue: gpus}
---
apiVersion: gpugate.dev/v1alpha1
kind: GPUBudget
metadata:
  name: robots
spec:
  scope: {team: robots}
  gpuHours: 200
