# NVIDIA's runtime gives a container the GPUs that this variable names, whatever it has asked for. To cover pods that
# ask for no GPU, also set the chart's webhook.acceleratedOnly to false. The rule cannot see a variable that comes
# from envFrom or from the image, so the runtime should be set to ignore it too.
apiVersion: gpugate.dev/v1alpha1
kind: GPUAdmissionPolicy
metadata:
  name: no-visible-devices
spec:
  version: "1"
  match:
    namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: research}}
    workloads: All
  variables:
    - name: env
      expression: >-
        workload.podSets.map(p, p.template.spec).map(pod,
          (pod.containers + pod.?initContainers.orValue([])).map(c, c.?env.orValue([])) +
          pod.?ephemeralContainers.orValue([]).map(c, c.?env.orValue([]))
        ).flatten().flatten()
  validations:
    - name: no-visible-devices
      expression: variables.env.all(e, e.name != 'NVIDIA_VISIBLE_DEVICES' || e.?value.orValue('') in ['none', 'void'])
      message: NVIDIA_VISIBLE_DEVICES would give the container GPUs that it has not asked for.
      fix: Remove the variable, and ask for GPUs in resources.limits.
