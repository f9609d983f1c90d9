# A privileged container can open every GPU of its node. The last line of the rule covers kubectl debug.
apiVersion: gpugate.dev/v1alpha1
kind: GPUAdmissionPolicy
metadata:
  name: no-privileged
spec:
  version: "1"
  match:
    namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: research}}
  variables:
    - name: containers
      expression: >-
        workload.podSets.filter(p, p.gpus > 0.0)
        .map(p, p.template.spec.containers + p.template.spec.?initContainers.orValue([])).flatten()
  validations:
    - name: no-privileged
      expression: >-
        variables.containers.all(c, !c.?securityContext.?privileged.orValue(false)) &&
        workload.podSets.all(p, p.template.spec.?ephemeralContainers.orValue([]).all(c, !c.?securityContext.?privileged.orValue(false)))
      message: A GPU pod may not be privileged.
      fix: Remove securityContext.privileged. RDMA needs only the capability IPC_LOCK.
