# A job that only sleeps is a way to keep GPUs for interactive use, and they are mostly idle.
apiVersion: gpugate.dev/v1alpha1
kind: GPUAdmissionPolicy
metadata:
  name: no-idle-jobs
spec:
  version: "1"
  match:
    namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: research}}
    kinds: [Job, JobSet, Pod]
  validations:
    - name: no-idle-jobs
      expression: >-
        workload.isService || workload.podSets.filter(p, p.gpus > 0.0).all(p, p.template.spec.containers.all(c,
          !(c.?command.orValue([]) + c.?args.orValue([])).join(' ').matches(r'\bsleep +inf|\btail +-f +/dev/null')))
      message: A job may not hold GPUs just to sleep.
      fix: Run the work as its command, or use a notebook.
