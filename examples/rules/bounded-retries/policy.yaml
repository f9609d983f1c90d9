# A job that crashes at once holds its GPUs through every retry. Each kind has its own field for that, so this rule
# reads the object. A Job without backoffLimit has 6 retries, and a Kubeflow job has no limit.
apiVersion: gpugate.dev/v1alpha1
kind: GPUAdmissionPolicy
metadata:
  name: bounded-retries
spec:
  version: "1"
  match:
    namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: research}}
    kinds: [Job, JobSet, MPIJob, PyTorchJob, RayJob, TFJob]
  variables:
    - name: spec
      expression: >-
        workload.kind == 'CronJob' ? object.spec.jobTemplate.spec :
        workload.kind == 'RayCronJob' ? object.spec.jobTemplate : object.spec
    - name: retries
      expression: >-
        workload.kind in ['Job', 'CronJob'] ? [variables.spec.?backoffLimitPerIndex.or(variables.spec.?backoffLimit).orValue(6)] :
        workload.kind == 'JobSet' ? [variables.spec.?failurePolicy.?maxRestarts.orValue(0)]
          + variables.spec.replicatedJobs.map(job, job.template.spec.?backoffLimit.orValue(6)) :
        workload.kind in ['RayJob', 'RayCronJob'] ? [variables.spec.?backoffLimit.orValue(0)] :
        [variables.spec.?runPolicy.?backoffLimit.orValue(1000)]
  validations:
    - name: bounded-retries
      expression: variables.retries.max() <= 6
      message: A GPU job may be retried 6 times.
      fix: Set backoffLimit, or a JobSet's maxRestarts, to 6 or less.
