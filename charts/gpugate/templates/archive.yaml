{{- /* An upgrade with --reuse-values has none of this section's defaults. */}}
{{- $archive := .Values.archive | default dict }}
{{- if $archive.url }}
{{- /* The name differs from gpugate's, so that its Service and disruption budget leave these pods alone. */}}
{{- $labels := dict "app.kubernetes.io/name" "gpugate-archive" }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: gpugate-archive
  namespace: {{ .Release.Namespace | quote }}
  labels: {{ toJson $labels }}
  {{- with $archive.serviceAccountAnnotations }}
  annotations: {{ toJson . }}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: gpugate-archive
  namespace: {{ .Release.Namespace | quote }}
  labels: {{ toJson $labels }}
rules:
  # Kubernetes cannot limit `create` to one name.
  - {apiGroups: [""], resources: [configmaps], verbs: [get, list, create]}
  - {apiGroups: [""], resources: [configmaps], resourceNames: [gpugate-archive], verbs: [update]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [gpugate], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: gpugate-archive
  namespace: {{ .Release.Namespace | quote }}
  labels: {{ toJson $labels }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: gpugate-archive}
subjects:
  - {kind: ServiceAccount, name: gpugate-archive, namespace: {{ .Release.Namespace | quote }}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: gpugate-archive
  labels: {{ toJson $labels }}
rules:
  # To close no month while a charge waits for its answer.
  - {apiGroups: [gpugate.dev], resources: [gpuadjustments], verbs: [list]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: gpugate-archive
  labels: {{ toJson $labels }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: gpugate-archive}
subjects:
  - {kind: ServiceAccount, name: gpugate-archive, namespace: {{ .Release.Namespace | quote }}}
---
apiVersion: batch/v1
kind: CronJob
metadata:
  name: gpugate-archive
  namespace: {{ .Release.Namespace | quote }}
  labels: {{ toJson $labels }}
spec:
  schedule: {{ $archive.schedule | default "17 * * * *" | quote }}
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      backoffLimit: 2
      # A run that hangs would keep all later ones from starting. The next goes on where this one stopped.
      activeDeadlineSeconds: 3000
      template:
        metadata:
          labels: {{ merge (deepCopy $labels) ($archive.podLabels | default dict) | toJson }}
        spec:
          serviceAccountName: gpugate-archive
          restartPolicy: Never
          {{- with .Values.image.pullSecrets }}
          imagePullSecrets: {{ toJson . }}
          {{- end }}
          {{- with .Values.nodeSelector }}
          nodeSelector: {{ toJson . }}
          {{- end }}
          {{- with .Values.tolerations }}
          tolerations: {{ toJson . }}
          {{- end }}
          securityContext: {{ merge (deepCopy ($archive.podSecurityContext | default dict)) (dict "runAsNonRoot" true "seccompProfile" (dict "type" "RuntimeDefault")) | toJson }}
          containers:
            - name: archive
              image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
              imagePullPolicy: {{ .Values.image.pullPolicy }}
              args:
                - archive
                - --gpugate-namespace={{ .Release.Namespace }}
                {{- with $archive.timeZone }}
                - {{ printf "--time-zone=%s" . | quote }}
                {{- end }}
                {{- with $archive.provider }}
                - {{ printf "--provider=%s" . | quote }}
                {{- end }}
                - {{ quote $archive.url }}
              {{- with $archive.env }}
              env: {{ toJson . }}
              {{- end }}
              {{- with $archive.envFrom }}
              envFrom: {{ toJson . }}
              {{- end }}
              {{- with $archive.resources }}
              resources: {{ toJson . }}
              {{- end }}
              securityContext:
                allowPrivilegeEscalation: false
                readOnlyRootFilesystem: true
                capabilities: {drop: [ALL]}
              {{- with $archive.volumeMounts }}
              volumeMounts: {{ toJson . }}
              {{- end }}
          {{- with $archive.volumes }}
          volumes: {{ toJson . }}
          {{- end }}
{{- end }}
