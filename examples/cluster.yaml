# What surrounds the example jobs: a team's Namespace, and Kueue's flavors and queues.
apiVersion: v1
kind: Namespace
metadata:
  name: ml-vision
  labels: {team: vision}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ResourceFlavor
metadata:
  name: h100
  annotations: {gpugate.dev/gpu-hour-price: "6.00"}
spec:
  nodeLabels: {nvidia.com/gpu.product: NVIDIA-H100-80GB-HBM3}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ResourceFlavor
metadata:
  name: a100
  annotations: {gpugate.dev/gpu-hour-price: "2.50"}
spec:
  nodeLabels: {nvidia.com/gpu.product: NVIDIA-A100-SXM4-80GB}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ResourceFlavor
metadata:
  name: l4
  annotations: {gpugate.dev/gpu-hour-price: "0.70"}
spec:
  nodeLabels: {nvidia.com/gpu.product: NVIDIA-L4}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: AdmissionCheck
metadata:
  name: gpugate
spec:
  controllerName: gpugate.dev/admission-check
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ClusterQueue
metadata:
  name: gpus
spec:
  namespaceSelector: {}
  admissionChecksStrategy:
    admissionChecks: [{name: gpugate}]
  resourceGroups:
    - coveredResources: [cpu, memory, nvidia.com/gpu]
      flavors:
        - name: h100
          resources:
            - {name: cpu, nominalQuota: 1000}
            - {name: memory, nominalQuota: 8Ti}
            - {name: nvidia.com/gpu, nominalQuota: 64}
        - name: a100
          resources:
            - {name: cpu, nominalQuota: 1000}
            - {name: memory, nominalQuota: 8Ti}
            - {name: nvidia.com/gpu, nominalQuota: 64}
        - name: l4
          resources:
            - {name: cpu, nominalQuota: 1000}
            - {name: memory, nominalQuota: 8Ti}
            - {name: nvidia.com/gpu, nominalQuota: 64}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: LocalQueue
metadata: {name: gpu, namespace: ml-vision}
spec: {clusterQueue: gpus}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: LocalQueue
metadata: {name: large, namespace: ml-vision}
spec: {clusterQueue: gpus}
