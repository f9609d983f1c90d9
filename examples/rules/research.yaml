# The namespace that the rules in this folder apply to. Its queue leads to the flavors of ../cluster.yaml.
apiVersion: v1
kind: Namespace
metadata:
  name: research
  labels: {team: research}
  annotations: {example.com/gpu-flavors: "a100,l4"}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: LocalQueue
metadata: {name: default, namespace: research}
spec: {clusterQueue: gpus}
