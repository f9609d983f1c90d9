apiVersion: v1
kind: ServiceAccount
metadata:
  name: gpugate
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "gpugate.labels" . | nindent 4 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: gpugate
  labels:
    {{- include "gpugate.labels" . | nindent 4 }}
rules:
  - {apiGroups: [""], resources: [namespaces], verbs: [get, list, watch]}
  # To count the GPUs that pods hold, and to price those that were never queued by their node's flavor.
  - {apiGroups: [""], resources: [pods], verbs: [list, watch]}
  - {apiGroups: [""], resources: [nodes], verbs: [get]}
  - {apiGroups: [""], resources: [events], verbs: [create]}
  - {apiGroups: [gpugate.dev], resources: [gpuadmissionpolicies, gpubudgets, gpupolicyexceptions, gpuadjustments], verbs: [list, watch]}
  - {apiGroups: [gpugate.dev], resources: [gpuadmissionpolicies/status, gpubudgets/status, gpupolicyexceptions/status, gpuadjustments/status], verbs: [patch]}
  - {apiGroups: [gpugate.dev], resources: [gpuallowances], verbs: [list, watch, create, patch, delete]}
  - {apiGroups: [kueue.x-k8s.io], resources: [localqueues, clusterqueues, cohorts, resourceflavors, admissionchecks, workloadpriorityclasses], verbs: [get, list, watch]}
  - {apiGroups: [scheduling.k8s.io], resources: [priorityclasses], verbs: [get, list, watch]}
  - {apiGroups: [kueue.x-k8s.io], resources: [workloads], verbs: [list, watch, patch]}
  - {apiGroups: [kueue.x-k8s.io], resources: [workloads/status, admissionchecks/status], verbs: [patch]}
  - {apiGroups: [resource.k8s.io], resources: [resourceclaimtemplates], verbs: [get, list, watch]}
  - {apiGroups: [resource.k8s.io], resources: [resourceclaims], verbs: [get]}
  - {apiGroups: [trainer.kubeflow.org], resources: [trainingruntimes, clustertrainingruntimes], verbs: [get, list, watch]}
  # To tell an owner's controller from a user who copied its ownerReference.
  - {apiGroups: [authorization.k8s.io], resources: [subjectaccessreviews], verbs: [create]}
  {{- if ne .Values.tls.mode "cert-manager" }}
  - {apiGroups: [admissionregistration.k8s.io], resources: [mutatingwebhookconfigurations], resourceNames: [00-gpugate], verbs: [get, update]}
  - {apiGroups: [admissionregistration.k8s.io], resources: [validatingwebhookconfigurations], resourceNames: [gpugate], verbs: [get, update]}
  {{- end }}
  # To read the labels of the job behind a Workload, and to take our gate off it.
  {{- range include "gpugate.kinds" . | fromYamlArray }}
  - {apiGroups: [{{ .group | quote }}], resources: {{ toJson .resources }}, verbs: [get{{ if .gated }}, patch{{ end }}]}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: gpugate
  labels:
    {{- include "gpugate.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: gpugate}
subjects:
  - {kind: ServiceAccount, name: gpugate, namespace: {{ .Release.Namespace | quote }}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: gpugate
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "gpugate.labels" . | nindent 4 }}
rules:
  - {apiGroups: [""], resources: [configmaps], verbs: [get, list, create, update, delete]}
  - {apiGroups: [""], resources: [secrets], verbs: [create]}
  - {apiGroups: [""], resources: [secrets], resourceNames: [gpugate-signing-key], verbs: [get]}
  {{- if eq .Values.tls.mode "self-managed" }}
  - {apiGroups: [""], resources: [secrets], resourceNames: [gpugate-ca], verbs: [get, update]}
  {{- end }}
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, create, update]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: gpugate
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "gpugate.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: gpugate}
subjects:
  - {kind: ServiceAccount, name: gpugate, namespace: {{ .Release.Namespace | quote }}}
