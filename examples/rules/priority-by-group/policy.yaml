# Kubernetes lets anyone name any priority class. This keeps the urgent one for a group. A GitOps tool or an autoscaler
# sends requests as itself, so it needs the group too.
apiVersion: gpugate.dev/v1alpha1
kind: GPUAdmissionPolicy
metadata:
  name: priority-by-group
spec:
  version: "1"
  match:
    namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: research}}
  validations:
    - name: urgent-for-on-call
      expression: workload.priorityClass != 'urgent' || 'ml-on-call' in request.userInfo.groups
      message: Only the group ml-on-call may use the priority class urgent.
      fix: Name another class, or none.
