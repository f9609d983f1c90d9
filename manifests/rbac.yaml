apiVersion: v1
kind: Namespace
metadata:
  name: gpugate-system
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: gpugate
  namespace: gpugate-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: gpugate
rules:
  - {apiGroups: [""], resources: [namespaces], verbs: [get, list, watch]}
  - {apiGroups: [gpugate.dev], resources: [gpuadmissionpolicies, gpubudgets], verbs: [get, list, watch]}
  - {apiGroups: [kueue.x-k8s.io], resources: [localqueues, clusterqueues, resourceflavors, admissionchecks], verbs: [get, list, watch]}
  - {apiGroups: [authorization.k8s.io], resources: [subjectaccessreviews], verbs: [create]}
  - {apiGroups: [gpugate.dev], resources: [gpuadmissionpolicies/status, gpubudgets/status], verbs: [patch]}
  - {apiGroups: [kueue.x-k8s.io], resources: [workloads], verbs: [list, watch, patch]}
  - {apiGroups: [kueue.x-k8s.io], resources: [workloads/status, admissionchecks/status], verbs: [patch]}
  - {apiGroups: [""], resources: [events], verbs: [create]}
  # To read the labels of the job behind a Workload, and to take our gate off it.
  - {apiGroups: [batch], resources: [jobs], verbs: [get, patch]}
  - {apiGroups: [jobset.x-k8s.io], resources: [jobsets], verbs: [get, patch]}
  - {apiGroups: [ray.io], resources: [rayjobs], verbs: [get, patch]}
  - {apiGroups: [leaderworkerset.x-k8s.io], resources: [leaderworkersets], verbs: [get, patch]}
  # The other kinds that Kueue queues, for their labels alone.
  - {apiGroups: [""], resources: [pods], verbs: [get]}
  - {apiGroups: [apps], resources: [statefulsets], verbs: [get]}
  - {apiGroups: [ray.io], resources: [rayclusters, rayservices], verbs: [get]}
  - {apiGroups: [kubeflow.org], resources: [pytorchjobs, tfjobs, xgboostjobs, paddlejobs, jaxjobs, mpijobs], verbs: [get]}
  - {apiGroups: [trainer.kubeflow.org], resources: [trainjobs], verbs: [get]}
  - {apiGroups: [workload.codeflare.dev], resources: [appwrappers], verbs: [get]}
  - {apiGroups: [sparkoperator.k8s.io], resources: [sparkapplications], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: gpugate
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: gpugate}
subjects:
  - {kind: ServiceAccount, name: gpugate, namespace: gpugate-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: gpugate
  namespace: gpugate-system
rules:
  - {apiGroups: [""], resources: [configmaps], verbs: [get, list, create, update, delete]}
  - {apiGroups: [""], resources: [secrets], verbs: [create]}
  - {apiGroups: [""], resources: [secrets], resourceNames: [gpugate-signing-key], verbs: [get]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, create, update]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: gpugate
  namespace: gpugate-system
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: gpugate}
subjects:
  - {kind: ServiceAccount, name: gpugate, namespace: gpugate-system}
