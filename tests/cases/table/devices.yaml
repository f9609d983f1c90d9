- name: a claim template counts for each pod, by its device class
  kinds: [Job, JobSet, RayJob, LeaderWorkerSet, Pod, Deployment, PyTorchJob, AppWrapper]
  policy: {requiredLabels: [team], maxGPUsPerWorkload: 1}
  given:
    - &two {apiVersion: resource.k8s.io/v1, kind: ResourceClaimTemplate, metadata: {name: gpus, namespace: ml}, spec: {spec: {devices: {requests: [{name: a, exactly: {deviceClassName: gpu.nvidia.com, count: 2}}]}}}}
  object: &claim {limits: {}, pod: {resourceClaims: [{name: gpu, resourceClaimTemplateName: gpus}]}}
  findings: [Deny missing_required_label, Deny over_workload_gpus]
  gpus: 2

- name: a claim gets the flavors of the name that Kueue maps its class to
  policy: {allowedFlavors: [l4], queue: {default: hopper}}
  given: [*two]
  object: *claim
  findings: [Deny disallowed_flavor]
  says: [gets flavor h100]

- name: a shared claim counts once, and Kueue cannot queue it
  kinds: [Deployment]
  policy: {queue: {default: gpu}}
  given:
    - {apiVersion: resource.k8s.io/v1, kind: ResourceClaim, metadata: {name: one, namespace: ml}, spec: {devices: {requests: [{name: a, exactly: {deviceClassName: gpu.nvidia.com}}]}}}
  object: {limits: {}, spec: {replicas: 5}, pod: {resourceClaims: [{name: a, resourceClaimName: one}, {name: b, resourceClaimName: one}]}}
  findings: [Deny not_queueable]
  gpus: 1

- name: a channel and admin access are no GPUs
  policy: {requiredLabels: [team]}
  given:
    - {apiVersion: resource.k8s.io/v1, kind: ResourceClaimTemplate, metadata: {name: gpus, namespace: ml}, spec: {spec: {devices: {requests: [
        {name: a, exactly: {deviceClassName: compute-domain-default-channel.nvidia.com, allocationMode: All}},
        {name: b, exactly: {deviceClassName: gpu.nvidia.com, adminAccess: true}}]}}}}
  object: *claim
  gpus: 0
  untouched: true

- name: the largest choice counts, and a MIG profile only where the selector is no wider
  given:
    - {apiVersion: resource.k8s.io/v1, kind: ResourceClaimTemplate, metadata: {name: gpus, namespace: ml}, spec: {spec: {devices: {requests: [
        {name: a, firstAvailable: [{name: x, deviceClassName: gpu.nvidia.com}, {name: z, deviceClassName: gpu.amd.com, count: 3}]},
        {name: b, exactly: {deviceClassName: mig.nvidia.com, count: 7, selectors: [{cel: {expression: "device.attributes['gpu.nvidia.com'].profile == '1g.5gb'"}}]}},
        {name: c, exactly: {deviceClassName: mig.nvidia.com, selectors: [{cel: {expression: "device.attributes['gpu.nvidia.com'].profile == '1g.5gb' || '' == ''"}}]}}]}}}}
  object: *claim
  gpus: 5

- name: an unknown class is never zero in silence
  given:
    - &unknown {apiVersion: resource.k8s.io/v1, kind: ResourceClaimTemplate, metadata: {name: gpus, namespace: ml}, spec: {spec: {devices: {requests: [{name: a, exactly: {deviceClassName: npu.example.com}}]}}}}
  object: *claim
  findings: [Warn undecidable]
  says: [npu.example.com]

- name: under a ceiling it is refused
  policy: {maxGPUsPerWorkload: 8}
  given: [*unknown]
  object: *claim
  findings: [Deny undecidable]

- name: a setting makes it known
  policy: {maxGPUsPerWorkload: 8}
  settings: {accelerators: {deviceClasses: {npu.example.com: 1/2}}}
  given: [*unknown]
  object: *claim
  gpus: 0.5

- name: a time-sliced name that Kueue replaces by another accelerator's needs the setting
  policy: {allowedFlavors: [l4], queue: {default: hopper}}
  settings: {accelerators: {resources: {nvidia.com/gpu.shared: 1/4}, queuedAs: {nvidia.com/gpu.shared: nvidia.com/gpu}}}
  object: {limits: {nvidia.com/gpu.shared: 2}}
  findings: [Deny disallowed_flavor]
  says: [gets flavor h100]
  gpus: 0.5

- name: one that Kueue replaces by a name of its own does not
  policy: {allowedFlavors: [l4], queue: {default: credits}}
  given:
    - {apiVersion: kueue.x-k8s.io/v1beta2, kind: LocalQueue, metadata: {name: credits, namespace: ml}, spec: {clusterQueue: credits}}
    - {apiVersion: kueue.x-k8s.io/v1beta2, kind: ClusterQueue, metadata: {name: credits}, spec: {admissionChecksStrategy: {admissionChecks: [{name: gpugate}]}, resourceGroups: [
        {coveredResources: [cpu], flavors: [{name: bare}]}, {coveredResources: [example.com/credits], flavors: [{name: h100}]}]}}
  object: {limits: {nvidia.com/mig-1g.5gb: 7}}
  findings: [Deny disallowed_flavor]
  says: [gets flavor h100]

- name: a claim whose old field source has been pruned cannot be counted
  kinds: [JobSet]
  policy: {maxGPUsPerWorkload: 1}
  object: {limits: {}, pod: {resourceClaims: [{name: gpu}]}}
  findings: [Deny undecidable]
  says: [has neither resourceClaimName nor resourceClaimTemplateName]
