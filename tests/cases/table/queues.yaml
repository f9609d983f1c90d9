- name: the default queue is added, and other labels survive
  policy: &rules
    queue:
      default: gpu
      rules:
        - {queue: large, minGPUs: 16}
        - {queue: hopper, kinds: [LeaderWorkerSet], labels: {tier: prod}}
  object: {labels: {app: x}}
  result: {queue: gpu, label app: x}

- name: the first rule that fits wins
  policy: *rules
  object: {labels: {tier: prod}, limits: {nvidia.com/gpu: 16}}
  result: {queue: large}

- name: all conditions of a rule hold
  kinds: [LeaderWorkerSet]
  policy: *rules
  object: {labels: {tier: prod}}
  result: {queue: hopper}

- name: or it does not fit
  kinds: [Job]
  policy: *rules
  object: {labels: {tier: prod}}
  result: {queue: gpu}

- name: the submitter's queue is kept
  policy: *rules
  object: {labels: {kueue.x-k8s.io/queue-name: spot}}
  result: {queue: spot}

- name: unless the policy overrides it
  policy: {queue: {default: gpu, override: true}}
  object: {labels: {kueue.x-k8s.io/queue-name: spot}}
  findings: [Warn ignored_setting]
  says: [because the policy overrides it]
  result: {queue: gpu}

- name: the highest priority gives the queue, then the first name
  policies:
    a: {queue: {default: gpu}}
    b: {priority: 1, queue: {default: large}}
    c: {priority: 1, queue: {default: spot}}
    d: {priority: 2}
  result: {queue: large}

- name: a namespace's default queue is named before Kueue would, so that steering can see it
  policy: {allowedFlavors: [a100, l4]}
  object: {metadata: {namespace: has-default}}
  result: {queue: default, terms: [{matchExpressions: [{key: nvidia.com/gpu.product, operator: NotIn, values: [H100]}]}]}

- name: a CronJob's queue goes where its Jobs get it
  kinds: [CronJob]
  policy: *rules
  result: {queue: null, /spec/jobTemplate/metadata/labels/kueue.x-k8s.io~1queue-name: gpu}

- name: a required queue is missing
  policy: &required {queue: {required: true}}
  findings: [Deny missing_queue]

- name: or does not exist
  policy: *required
  object: {labels: {kueue.x-k8s.io/queue-name: gpus}}
  findings: [Deny unknown_queue]
  says: ["anything, by-instance, gpu,"]

- name: or has only another controller's check
  policy: *required
  object: {labels: {kueue.x-k8s.io/queue-name: ungated}}
  findings: [Deny queue_not_gated]

- name: or has ours on only some of the flavors
  policy: *required
  object: {labels: {kueue.x-k8s.io/queue-name: half-gated}}
  findings: [Deny queue_not_gated]

- name: which is enough for a job that can get no other
  policy: *required
  object: {labels: {kueue.x-k8s.io/queue-name: half-gated}, pod: {nodeSelector: {nvidia.com/gpu.product: A100}}}

- name: a flavor with no GPUs to give needs no check, and is not warned of
  policy: {queue: {default: mixed, required: true}, allowedFlavors: [a100]}
  given:
    - {apiVersion: kueue.x-k8s.io/v1beta2, kind: LocalQueue, metadata: {name: mixed, namespace: ml}, spec: {clusterQueue: mixed}}
    - apiVersion: kueue.x-k8s.io/v1beta2
      kind: ClusterQueue
      metadata: {name: mixed}
      spec:
        admissionChecksStrategy: {admissionChecks: [{name: gpugate, onFlavors: [a100]}]}
        resourceGroups:
          - coveredResources: [cpu, nvidia.com/gpu]
            flavors:
              - {name: cpu-only, resources: [{name: cpu, nominalQuota: 99}, {name: nvidia.com/gpu, nominalQuota: 0}]}
              - {name: a100, resources: [{name: cpu, nominalQuota: 99}, {name: nvidia.com/gpu, nominalQuota: 8}]}

- name: when it is not required, the same faults are warnings
  policy: {queue: {default: ungated}}
  findings: [Warn queue_not_gated]

- name: what Kueue would refuse or undercount in a RayJob
  kinds: [RayJob]
  policy: *rules
  object:
    spec: {shutdownAfterJobFinishes: false, rayClusterSpec: {enableInTreeAutoscaling: true}}
    set: {/spec/rayClusterSpec/workerGroupSpecs/0/minReplicas: 4}
  findings: [Deny not_queueable, Deny not_queueable, Deny not_queueable]
  says: [Set replicas to 4 or more., kueue.x-k8s.io/elastic-job, spec.shutdownAfterJobFinishes]
  gpus: 4

- name: an ownerReference alone proves nothing, and would hide the job from Kueue
  kinds: [Job]
  policy: &strict {requiredLabels: [team], queue: {default: gpu, required: true}}
  object: &child
    metadata: {ownerReferences: [{apiVersion: ray.io/v1, kind: RayJob, name: parent, uid: "1", controller: true}]}
  findings: [Deny missing_required_label, Deny not_queueable]

- name: a controller's child passes untouched
  kinds: [Job]
  policy: *strict
  settings: &operator {trustedControllers: [operator]}
  user: operator
  object: *child
  untouched: true

- name: a CronJob's Job is queued, and keeps its template's old violations as warnings
  kinds: [Job]
  policy: *strict
  settings: *operator
  user: operator
  object:
    metadata: {ownerReferences: [{apiVersion: batch/v1, kind: CronJob, name: nightly, uid: "1", controller: true}]}
    annotations: {gpugate.dev/submitter: alice}
  findings: [Warn missing_required_label]
  result: {queue: gpu, annotation gpugate.dev/submitter: alice}

- name: what any other owner makes is judged in full
  kinds: [Job]
  policy: *strict
  settings: *operator
  user: operator
  object:
    metadata: {ownerReferences: [{apiVersion: argoproj.io/v1alpha1, kind: Workflow, name: w, uid: "1", controller: true}]}
  findings: [Deny missing_required_label]

- name: a MultiKueue copy from a trusted submitter is validated, and not changed
  policy: *strict
  settings: {trustedSubmitters: [manager]}
  user: manager
  object: {labels: {kueue.x-k8s.io/multikueue-origin: hub, kueue.x-k8s.io/queue-name: gpu}}
  findings: [Deny missing_required_label]
  untouched: true

- name: a queue that is too small for the job is a warning
  policy: &small {queue: {default: small}}
  given: &small_queue
    - {apiVersion: kueue.x-k8s.io/v1beta2, kind: LocalQueue, metadata: {name: small, namespace: ml}, spec: {clusterQueue: small}}
    - apiVersion: kueue.x-k8s.io/v1beta2
      kind: ClusterQueue
      metadata: {name: small}
      spec:
        admissionChecksStrategy: {admissionChecks: [{name: gpugate}]}
        resourceGroups:
          - {coveredResources: [nvidia.com/gpu], flavors: [{name: l4, resources: [{name: nvidia.com/gpu, nominalQuota: 8}]}]}
  object: {limits: {nvidia.com/gpu: 9}}
  findings: [Warn queue_too_small]
  says: [at most 8]

- name: one that holds exactly the job is not
  policy: *small
  given: *small_queue
  object: {limits: {nvidia.com/gpu: 8}}

- name: nor one that holds the least of a job that allows partial admission
  kinds: [Job]
  policy: *small
  given: *small_queue
  object: {annotations: {kueue.x-k8s.io/job-min-parallelism: "2"}, spec: {parallelism: 16, completions: 16}}
