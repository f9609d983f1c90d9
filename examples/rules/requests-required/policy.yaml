# A GPU pod with no CPU or memory request is the first to be starved or evicted, and Kueue counts none for it.
apiVersion: gpugate.dev/v1alpha1
kind: GPUAdmissionPolicy
metadata:
  name: requests-required
spec:
  version: "1"
  match:
    namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: research}}
  validations:
    - name: requests-required
      expression: workload.podSets.all(p, p.gpus == 0.0 || (p.cpu >= 1.0 && p.memoryGiB >= 1.0))
      message: A GPU pod must ask for at least 1 CPU and 1 GiB of memory.
      fix: Add resources.requests.
