# A distributed job that needs more than one node takes whole nodes. It then uses NVLink, and leaves no odd GPUs
# behind. A plain Job is left out, because its pods are often independent.
apiVersion: gpugate.dev/v1alpha1
kind: GPUAdmissionPolicy
metadata:
  name: whole-nodes
spec:
  version: "1"
  match:
    namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: research}}
    kinds: [JobSet, LeaderWorkerSet, MPIJob, PyTorchJob, RayJob, TrainJob]
  validations:
    - name: whole-nodes
      expression: workload.gpus <= 8.0 || workload.podSets.all(p, p.gpus in [0.0, 8.0])
      message: A job of more than 8 GPUs must ask for 8 in each GPU pod.
      fix: Use fewer pods, with 8 GPUs each.
