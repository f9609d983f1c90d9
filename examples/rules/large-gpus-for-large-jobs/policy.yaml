# Small jobs are steered to the other flavors, so that they do not break up the nodes that large jobs need whole.
apiVersion: gpugate.dev/v1alpha1
kind: GPUAdmissionPolicy
metadata:
  name: large-gpus-for-large-jobs
spec:
  version: "1"
  match:
    namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: research}}
  # Only queued work has a flavor.
  queue: {required: true}
  validations:
    - name: h100-for-large-jobs
      expression: "!flavor.model.contains('H100') || workload.gpus >= 8.0"
      message: H100s are for jobs of 8 GPUs or more.
