# A pod that names its node passes the scheduler by, and one that mounts the host's /dev can open other pods' GPUs.
apiVersion: gpugate.dev/v1alpha1
kind: GPUAdmissionPolicy
metadata:
  name: no-host-access
spec:
  version: "1"
  match:
    namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: research}}
  validations:
    - name: no-node-name
      # A Pod that is stored already has got its node from the scheduler.
      expression: >-
        (workload.kind == 'Pod' && has(object.metadata.resourceVersion)) ||
        workload.podSets.all(p, !has(p.template.spec.nodeName))
      message: A GPU pod may not name its node.
      fix: Use a nodeSelector.
    - name: host-paths
      expression: >-
        workload.podSets.all(p, p.template.spec.?volumes.orValue([]).all(v,
          !has(v.hostPath) || (v.hostPath.path.startsWith('/scratch/') && !v.hostPath.path.contains('..'))))
      message: Only folders under /scratch may be mounted from the host.
