apiVersion: v1
kind: ConfigMap
metadata:
  name: gpugate-settings
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "gpugate.labels" . | nindent 4 }}
data:
  settings.yaml: |
    kueueUsername: system:serviceaccount:{{ .Values.kueue.namespace }}:{{ .Values.kueue.serviceAccount }}
    {{- with dig "archive" "url" "" .Values.AsMap }}
    archiveURL: {{ quote . }}
    {{- end }}
    {{- with .Values.settings }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
