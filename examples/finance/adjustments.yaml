# Each name is applied once. docs/finance.md explains the three kinds.
apiVersion: gpugate.dev/v1alpha1
kind: GPUAdjustment
metadata:
  name: vision-opening-balance
spec:
  reason: Spent under Slurm, before gpugate was installed
  charge: {team: vision, gpuHours: 21000, cost: "52500.00", at: "2026-07-01T00:00:00Z"}
---
apiVersion: gpugate.dev/v1alpha1
kind: GPUAdjustment
metadata:
  name: ops-77
spec:
  reason: Node gpu-17 failed, ticket OPS-77
  refund: {namespace: ml-vision, workload: Job/train, percent: 100}
---
apiVersion: gpugate.dev/v1alpha1
kind: GPUAdjustment
metadata:
  name: h100-december
spec:
  reason: The contract price has been 3.80 since December
  reprice: {flavor: h100, from: "2026-12-01T00:00:00Z", price: "3.80"}
