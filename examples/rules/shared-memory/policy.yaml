# NCCL and PyTorch's data loaders need more than the 64 MiB of /dev/shm that a container gets. Without it a job fails
# only after it has waited for its GPUs.
apiVersion: gpugate.dev/v1alpha1
kind: GPUAdmissionPolicy
metadata:
  name: shared-memory
spec:
  version: "1"
  match:
    namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: research}}
  validations:
    - name: shared-memory
      expression: >-
        workload.podSets.filter(p, p.gpus > 1.0).all(p,
          p.template.spec.?volumes.orValue([]).exists(v,
            v.?emptyDir.?medium.orValue('') == 'Memory' &&
            p.template.spec.containers.exists(c,
              c.?volumeMounts.orValue([]).exists(m, m.name == v.name && m.mountPath == '/dev/shm'))))
      message: A pod with several GPUs needs shared memory.
      fix: 'Mount a volume with emptyDir: {medium: Memory} at /dev/shm.'
