apiVersion: v2
name: gpugate
description: Admission webhook and Kueue AdmissionCheck that guards a Kubernetes cluster's GPUs
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.33.0-0"
keywords: [gpu, kueue, admission, finops]
