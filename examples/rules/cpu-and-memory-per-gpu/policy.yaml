# A pod that takes more than its share of a node's CPUs or memory leaves the node's other GPUs idle. The figures suit
# a node with 8 GPUs, 96 CPUs and 1 TiB.
apiVersion: gpugate.dev/v1alpha1
kind: GPUAdmissionPolicy
metadata:
  name: cpu-and-memory-per-gpu
spec:
  version: "1"
  match:
    namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: research}}
  variables:
    - name: gpuSets
      expression: workload.podSets.filter(p, p.gpus > 0.0)
  validations:
    - name: cpu-per-gpu
      expression: variables.gpuSets.all(p, p.cpu <= 12.0 * p.gpus)
      message: A pod may have 12 CPUs for each GPU.
      fix: Lower the CPU request.
    - name: memory-per-gpu
      expression: variables.gpuSets.all(p, p.memoryGiB <= 120.0 * p.gpus)
      messageExpression: >-
        'A pod may have 120 GiB for each GPU, and this has %.0f.'
        .format([variables.gpuSets.map(p, p.memoryGiB / p.gpus).max()])
      fix: Lower the memory request.
