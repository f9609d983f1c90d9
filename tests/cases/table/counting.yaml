- name: limits alone count
  policy: {maxGPUsPerWorkload: 7}
  object: {limits: {nvidia.com/gpu: 8}}
  gpus: 8
  findings: [Deny over_workload_gpus]
  says: ["spec asks for 8 GPUs, and one workload may have 7."]

- name: the ceiling itself is allowed, however it is spelt
  policy: {maxGPUsPerWorkload: 8}
  object: {limits: {nvidia.com/gpu: 8000m}}
  gpus: 8

- name: a Job runs no more pods than it has completions
  kinds: [Job]
  object: {spec: {parallelism: 10, completions: 3}}
  gpus: 3

- name: a JobSet multiplies replicas by parallelism
  kinds: [JobSet]
  object: {set: {/spec/replicatedJobs/0/replicas: 3, /spec/replicatedJobs/0/template/spec/parallelism: 4}}
  gpus: 12

- name: a Ray group multiplies replicas by hosts
  kinds: [RayJob]
  object: {set: {/spec/rayClusterSpec/workerGroupSpecs/0/replicas: 2, /spec/rayClusterSpec/workerGroupSpecs/0/numOfHosts: 4}}
  gpus: 8

- name: an LWS reports all groups, and meets the ceiling group by group
  kinds: [LeaderWorkerSet]
  policy: {maxGPUsPerWorkload: 4}
  object: {spec: {replicas: 3, leaderWorkerTemplate: {size: 4}}}
  gpus: 12

- name: an LWS leader takes one place in its group
  kinds: [LeaderWorkerSet]
  object: {spec: {leaderWorkerTemplate: {size: 4, leaderTemplate: {spec: {containers: [{name: l, image: x}]}}}}}
  gpus: 3

- name: an init container runs beside the sidecars before it
  object:
    pod:
      initContainers:
        - {name: before, restartPolicy: Always, resources: {limits: {nvidia.com/gpu: 2}}}
        - {name: init, resources: {requests: {nvidia.com/gpu: 5}}}
        - {name: after, restartPolicy: Always, resources: {limits: {nvidia.com/gpu: 1}}}
  gpus: 7

- name: sidecars run beside the containers
  object: {pod: {initContainers: [{name: s, restartPolicy: Always, resources: {limits: {nvidia.com/gpu: 2}}}]}}
  gpus: 3

- name: a MIG profile counts its share
  object: {limits: {nvidia.com/mig-2g.20gb: 1}}
  gpus: 0.286

- name: seven slices are exactly one device
  policy: {maxGPUsPerWorkload: 1}
  object: {limits: {nvidia.com/mig-1g.10gb: 7}}
  gpus: 1

- name: memory, cores and network cards are no GPUs
  object: {limits: {amd.com/gpu: 1, nvidia.com/gpumem: 1024, nvidia.com/gpucores: 50, vpc.amazonaws.com/efa: 4}}
  gpus: 1

- name: names and weights are a setting
  settings: {accelerators: {resources: {example.com/npu: 1/2, nvidia.com/gpu.shared: 0.25}}}
  object: {limits: {example.com/npu: 3, nvidia.com/gpu.shared: 1}}
  gpus: 1.75

- name: a RayJob on an existing cluster has no GPUs of its own, and gets no queue
  kinds: [RayJob]
  policy: {match: {workloads: All}, queue: {default: gpu, required: true}}
  object: {spec: {rayClusterSpec: null, shutdownAfterJobFinishes: null, clusterSelector: {ray.io/cluster: shared}}}
  gpus: 0
  result: {queue: null}

- name: a job scaled to zero still asks for GPUs
  kinds: [Job]
  policy: {requiredLabels: [team]}
  object: {spec: {parallelism: 0}}
  findings: [Deny missing_required_label]
