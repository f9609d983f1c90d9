apiVersion: gpugate.dev/v1alpha1
kind: GPUBudget
metadata:
  name: vision
spec:
  scope: {team: vision}
  period: Monthly
  timeZone: Europe/Berlin
  gpuHours: 5000
  cost: "12000.00"
  carryOverPercent: 25
