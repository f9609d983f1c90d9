apiVersion: gpugate.dev/v1alpha1
kind: GPUAdmissionPolicy
metadata:
  name: default
spec:
  version: "2026-12"
  helpURL: https://wiki.example.com/gpus
  requiredLabels: [team, cost-center]
  labelValues:
    cost-center: {pattern: "cc-[0-9]+"}
  allowedImageRegistries: [ghcr.io/acme, nvcr.io/nvidia]
  allowedFlavors: [a100, l4]
  queue:
    default: gpu
    rules:
      - {queue: large, minGPUs: 16}
  maxGPUsPerWorkload: 32
  runTime: {default: 8h, max: 7d, enforce: true}
  teamGPUQuota: {"*": 64}
