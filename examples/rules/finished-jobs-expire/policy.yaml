# Finished jobs and their pods stay in the API server until someone deletes them. A CronJob cleans up after itself.
apiVersion: gpugate.dev/v1alpha1
kind: GPUAdmissionPolicy
metadata:
  name: finished-jobs-expire
spec:
  version: "1"
  match:
    namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: research}}
    kinds: [Job, JobSet]
  validations:
    - name: finished-jobs-expire
      expression: workload.kind == 'CronJob' || object.spec.?ttlSecondsAfterFinished.orValue(604801) <= 604800
      message: A finished job must be deleted within a week.
      fix: Set ttlSecondsAfterFinished to 604800 or less.
