# The cluster around every case.
apiVersion: v1
kind: List
items:
  - {apiVersion: v1, kind: Namespace, metadata: {name: ml}}
  - {apiVersion: v1, kind: Namespace, metadata: {name: ml-vision, labels: {team: vision, cost-center: cc-7, tier: prod}}}
  - {apiVersion: v1, kind: Namespace, metadata: {name: has-default}}
  - {apiVersion: kueue.x-k8s.io/v1beta2, kind: ResourceFlavor, metadata: {name: h100, annotations: {gpugate.dev/gpu-hour-price: "6"}}, spec: {nodeLabels: {accelerated: "true", nvidia.com/gpu.product: H100}}}
  - {apiVersion: kueue.x-k8s.io/v1beta2, kind: ResourceFlavor, metadata: {name: a100, annotations: {gpugate.dev/gpu-hour-price: "2.50"}}, spec: {nodeLabels: {accelerated: "true", nvidia.com/gpu.product: A100}}}
  - {apiVersion: kueue.x-k8s.io/v1beta2, kind: ResourceFlavor, metadata: {name: l4, annotations: {gpugate.dev/gpu-hour-price: "0.70"}}, spec: {nodeLabels: {accelerated: "true", nvidia.com/gpu.product: L4}}}
  - {apiVersion: kueue.x-k8s.io/v1beta2, kind: ResourceFlavor, metadata: {name: bare}}
  - {apiVersion: kueue.x-k8s.io/v1beta2, kind: ResourceFlavor, metadata: {name: p5, annotations: {gpugate.dev/gpu-model: H100}}, spec: {nodeLabels: {node.kubernetes.io/instance-type: p5.48xlarge}}}
  - {apiVersion: kueue.x-k8s.io/v1beta2, kind: ResourceFlavor, metadata: {name: spot}, spec: {nodeTaints: [{key: spot, value: "true", effect: NoSchedule}]}}
  - {apiVersion: kueue.x-k8s.io/v1beta2, kind: AdmissionCheck, metadata: {name: gpugate}, spec: {controllerName: gpugate.dev/admission-check}}
  - {apiVersion: kueue.x-k8s.io/v1beta2, kind: AdmissionCheck, metadata: {name: other}, spec: {controllerName: example.com/other}}
  - apiVersion: kueue.x-k8s.io/v1beta2
    kind: ClusterQueue
    metadata: {name: gpu}
    spec:
      admissionChecksStrategy: {admissionChecks: [{name: gpugate}]}
      resourceGroups:
        - {coveredResources: [cpu], flavors: [{name: cpu-only}]}
        - {coveredResources: [nvidia.com/gpu], flavors: [{name: h100}, {name: a100}, {name: l4}]}
  - apiVersion: kueue.x-k8s.io/v1beta2
    kind: ClusterQueue
    metadata: {name: hopper}
    spec:
      admissionChecksStrategy: {admissionChecks: [{name: gpugate}]}
      resourceGroups:
        - {coveredResources: [cpu], flavors: [{name: cpu-only}]}
        - {coveredResources: [nvidia.com/gpu], flavors: [{name: h100}]}
  - apiVersion: kueue.x-k8s.io/v1beta2
    kind: ClusterQueue
    metadata: {name: by-instance}
    spec:
      admissionChecksStrategy: {admissionChecks: [{name: gpugate}]}
      resourceGroups:
        - {coveredResources: [cpu], flavors: [{name: cpu-only}]}
        - {coveredResources: [nvidia.com/gpu], flavors: [{name: p5}, {name: l4}]}
  - apiVersion: kueue.x-k8s.io/v1beta2
    kind: ClusterQueue
    metadata: {name: unlabelled}
    spec:
      admissionChecksStrategy: {admissionChecks: [{name: gpugate}]}
      resourceGroups:
        - {coveredResources: [cpu], flavors: [{name: cpu-only}]}
        - {coveredResources: [nvidia.com/gpu], flavors: [{name: bare}, {name: l4}]}
  - apiVersion: kueue.x-k8s.io/v1beta2
    kind: ClusterQueue
    metadata: {name: anything}
    spec:
      admissionChecksStrategy: {admissionChecks: [{name: gpugate}]}
      resourceGroups:
        - {coveredResources: [cpu], flavors: [{name: cpu-only}]}
        - {coveredResources: [nvidia.com/gpu], flavors: [{name: bare}]}
  - apiVersion: kueue.x-k8s.io/v1beta2
    kind: ClusterQueue
    metadata: {name: spot}
    spec:
      admissionChecksStrategy: {admissionChecks: [{name: gpugate}]}
      resourceGroups:
        - {coveredResources: [cpu], flavors: [{name: cpu-only}]}
        - {coveredResources: [nvidia.com/gpu], flavors: [{name: spot}, {name: l4}]}
  - apiVersion: kueue.x-k8s.io/v1beta2
    kind: ClusterQueue
    metadata: {name: ungated}
    spec:
      admissionChecksStrategy: {admissionChecks: [{name: other}]}
      resourceGroups:
        - {coveredResources: [cpu], flavors: [{name: cpu-only}]}
        - {coveredResources: [nvidia.com/gpu], flavors: [{name: l4}]}
  - apiVersion: kueue.x-k8s.io/v1beta2
    kind: ClusterQueue
    metadata: {name: half-gated}
    spec:
      admissionChecksStrategy: {admissionChecks: [{name: gpugate, onFlavors: [a100]}]}
      resourceGroups:
        - {coveredResources: [cpu], flavors: [{name: cpu-only}]}
        - {coveredResources: [nvidia.com/gpu], flavors: [{name: a100}, {name: l4}]}
  - {apiVersion: kueue.x-k8s.io/v1beta2, kind: LocalQueue, metadata: {name: gpu, namespace: ml}, spec: {clusterQueue: gpu}}
  - {apiVersion: kueue.x-k8s.io/v1beta2, kind: LocalQueue, metadata: {name: hopper, namespace: ml}, spec: {clusterQueue: hopper}}
  - {apiVersion: kueue.x-k8s.io/v1beta2, kind: LocalQueue, metadata: {name: by-instance, namespace: ml}, spec: {clusterQueue: by-instance}}
  - {apiVersion: kueue.x-k8s.io/v1beta2, kind: LocalQueue, metadata: {name: unlabelled, namespace: ml}, spec: {clusterQueue: unlabelled}}
  - {apiVersion: kueue.x-k8s.io/v1beta2, kind: LocalQueue, metadata: {name: anything, namespace: ml}, spec: {clusterQueue: anything}}
  - {apiVersion: kueue.x-k8s.io/v1beta2, kind: LocalQueue, metadata: {name: spot, namespace: ml}, spec: {clusterQueue: spot}}
  - {apiVersion: kueue.x-k8s.io/v1beta2, kind: LocalQueue, metadata: {name: ungated, namespace: ml}, spec: {clusterQueue: ungated}}
  - {apiVersion: kueue.x-k8s.io/v1beta2, kind: LocalQueue, metadata: {name: half-gated, namespace: ml}, spec: {clusterQueue: half-gated}}
  - {apiVersion: kueue.x-k8s.io/v1beta2, kind: LocalQueue, metadata: {name: large, namespace: ml}, spec: {clusterQueue: gpu}}
  - {apiVersion: kueue.x-k8s.io/v1beta2, kind: LocalQueue, metadata: {name: gpu, namespace: ml-vision}, spec: {clusterQueue: gpu}}
  - {apiVersion: kueue.x-k8s.io/v1beta2, kind: LocalQueue, metadata: {name: default, namespace: has-default}, spec: {clusterQueue: gpu}}
