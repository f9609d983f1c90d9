# Kubernetes adds this to `view`, and so to `edit` and `admin`.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: gpugate-allowance-viewer
  labels:
    {{- include "gpugate.labels" . | nindent 4 }}
    rbac.authorization.k8s.io/aggregate-to-view: "true"
rules:
  - {apiGroups: [gpugate.dev], resources: [gpuallowances], verbs: [get, list, watch]}
---
# None of the rest is aggregated: whoever may write these kinds may grant themselves GPUs.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: gpugate-viewer
  labels:
    {{- include "gpugate.labels" . | nindent 4 }}
rules:
  - {apiGroups: [gpugate.dev], resources: [gpuadmissionpolicies, gpubudgets, gpupolicyexceptions], verbs: [get, list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: gpugate-editor
  labels:
    {{- include "gpugate.labels" . | nindent 4 }}
rules:
  - {apiGroups: [gpugate.dev], resources: [gpuadmissionpolicies, gpubudgets, gpupolicyexceptions], verbs: [get, list, watch, create, update, patch, delete]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: gpugate-finance
  labels:
    {{- include "gpugate.labels" . | nindent 4 }}
rules:
  - {apiGroups: [gpugate.dev], resources: [gpuadjustments], verbs: [get, list, watch, create, update, patch, delete]}
  - {apiGroups: [gpugate.dev], resources: [gpubudgets, gpuallowances], verbs: [get, list, watch]}
---
# For `gpugate usage` and `gpugate evidence`.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: gpugate-auditor
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "gpugate.labels" . | nindent 4 }}
rules:
  - {apiGroups: [""], resources: [configmaps], verbs: [get, list]}
  # The Lease says how far pods have been metered.
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [gpugate], verbs: [get]}
