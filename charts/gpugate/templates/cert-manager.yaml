{{- if eq .Values.tls.mode "cert-manager" }}
{{- if not .Values.tls.issuerRef }}
# A long-lived CA between the self-signed Issuer and the serving certificate, so that renewing the certificate leaves the caBundle as it is.
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  name: gpugate-self-signed
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "gpugate.labels" . | nindent 4 }}
spec:
  selfSigned: {}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  name: gpugate-root
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "gpugate.labels" . | nindent 4 }}
spec:
  isCA: true
  commonName: gpugate CA
  secretName: gpugate-root
  duration: 87600h
  # The same key keeps earlier certificates valid when the CA itself is renewed.
  privateKey: {algorithm: ECDSA, size: 256, rotationPolicy: Never}
  issuerRef: {kind: Issuer, name: gpugate-self-signed}
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  name: gpugate
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "gpugate.labels" . | nindent 4 }}
spec:
  ca: {secretName: gpugate-root}
---
{{- end }}
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  name: gpugate
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "gpugate.labels" . | nindent 4 }}
spec:
  secretName: gpugate-tls
  dnsNames: [gpugate.{{ .Release.Namespace }}.svc]
  usages: [digital signature, server auth]
  privateKey: {algorithm: ECDSA, size: 256, rotationPolicy: Always}
  issuerRef: {{ .Values.tls.issuerRef | default (dict "kind" "Issuer" "name" "gpugate") | toJson }}
{{- end }}
