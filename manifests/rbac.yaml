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
  - {apiGroups: [gpugate.dev], resources: [gpuadmissionpolicies], verbs: [get, list, watch]}
  - {apiGroups: [kueue.x-k8s.io], resources: [localqueues, clusterqueues, resourceflavors, admissionchecks], verbs: [get, list, watch]}
  - {apiGroups: [authorization.k8s.io], resources: [subjectaccessreviews], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: gpugate
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: gpugate}
subjects:
  - {kind: ServiceAccount, name: gpugate, namespace: gpugate-system}
