{{- if .Values.admissionCheck.create }}
apiVersion: kueue.x-k8s.io/v1beta2
kind: AdmissionCheck
metadata:
  name: gpugate
  labels:
    {{- include "gpugate.labels" . | nindent 4 }}
spec:
  controllerName: gpugate.dev/admission-check
{{- end }}
