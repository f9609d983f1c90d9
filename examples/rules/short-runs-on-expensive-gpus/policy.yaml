# Flavors that cost more than 5 an hour are for runs of up to two days, so that they come free often. Longer jobs and
# services are steered to cheaper ones.
apiVersion: gpugate.dev/v1alpha1
kind: GPUAdmissionPolicy
metadata:
  name: short-runs-on-expensive-gpus
spec:
  version: "1"
  match:
    namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: research}}
  # Only queued work has a flavor.
  queue: {required: true}
  runTime: {default: 24h, enforce: true}
  validations:
    - name: short-runs-on-expensive-gpus
      expression: flavor.?price.orValue(0.0) <= 5.0 || (workload.runTime != null && workload.runTime <= duration('48h'))
      messageExpression: "'%s costs %.2f an hour, and is for runs of up to 48 hours.'.format([flavor.name, flavor.price])"
