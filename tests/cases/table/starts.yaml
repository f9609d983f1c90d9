- name: resuming a queued job is undone
  kinds: [Job, JobSet, RayJob, RayCluster, TrainJob, AppWrapper, SparkApplication]
  policy: &capped {queue: {default: gpu}, namespaceGPUQuota: {"*": 8}}
  created: &suspended {spec: {suspend: true}}
  object: &resumed {spec: {suspend: false}}
  result: {/spec/suspend: true}
- name: also where the field is dropped
  kinds: [PyTorchJob, MPIJob]
  policy: *capped
  created: {spec: {runPolicy: {suspend: true}}}
  result: {/spec/runPolicy/suspend: true}
- name: also for a RayService
  kinds: [RayService]
  policy: *capped
  created: {spec: {rayClusterConfig: {suspend: true}}}
  result: {/spec/rayClusterConfig/suspend: true}
- name: Kueue may resume it
  kinds: &job [Job]
  policy: *capped
  user: &kueue system:serviceaccount:kueue-system:kueue-controller-manager
  created: *suspended
  object: *resumed
  untouched: true
- name: a policy in Warn mode only says so
  kinds: *job
  policy: {mode: Warn, namespaceGPUQuota: {"*": 8}}
  stored: {labels: &queued {kueue.x-k8s.io/queue-name: gpu}, spec: {suspend: true}}
  object: {labels: *queued}
  findings: [Warn not_queueable]
  says: [only Kueue may start a queued job]
  untouched: true
- name: where no queue is required, the owner may resume it
  kinds: *job
  policy: {queue: {default: gpu}}
  created: *suspended
  object: *resumed
  result: {/spec/suspend: false}
- name: an unqueued job that is older than the policy can be resumed
  kinds: *job
  policy: *capped
  stored: *suspended
  object: *resumed
  findings: [Warn missing_queue]
  untouched: true
- name: a tenant cannot resume the child of a job
  kinds: *job
  policy: *capped
  stored:
    metadata: &child {ownerReferences: [{apiVersion: jobset.x-k8s.io/v1alpha2, kind: JobSet, name: parent, uid: "1", controller: true}]}
    spec: {suspend: true}
  object: {metadata: *child}
  findings: [Warn missing_queue, Warn not_queueable]
  result: {/spec/suspend: true}

- name: only Kueue removes its gate from a pod
  kinds: [Pod]
  policy: *capped
  created: &gated {pod: {schedulingGates: [{name: kueue.x-k8s.io/admission}, {name: example.com/other}]}}
  findings: [Deny not_queueable]
  says: ['spec.schedulingGates no longer has "kueue.x-k8s.io/admission"']
- name: another gate can be removed
  kinds: [Pod]
  policy: *capped
  created: *gated
  object: {pod: {schedulingGates: [{name: kueue.x-k8s.io/admission}]}}
- name: Kueue's removal passes
  kinds: [Pod]
  policy: *capped
  user: *kueue
  created: *gated
- name: the gate of an elastic job stays on its pods and on its template
  kinds: [Pod, Job]
  policy: *capped
  created: {pod: {schedulingGates: [{name: kueue.x-k8s.io/elastic-job}]}}
  findings: [Deny not_queueable]

- name: a child that is taken from its parent is marked
  kinds: [Job, RayCluster]
  policy: *capped
  stored: {metadata: *child}
  findings: [Warn missing_queue]
  result: {annotation gpugate.dev/orphaned-from: JobSet/parent}
- name: and stays marked
  kinds: *job
  policy: *capped
  stored: {annotations: {gpugate.dev/orphaned-from: JobSet/parent}}
  findings: [Warn missing_queue]
  result: {annotation gpugate.dev/orphaned-from: JobSet/parent}
- name: a child cannot move to another parent
  kinds: *job
  policy: *capped
  stored: {metadata: *child}
  object: {metadata: {ownerReferences: [{apiVersion: batch/v1, kind: Job, name: small, uid: "2", controller: true}]}}
  findings: [Warn missing_queue, Warn not_queueable, Deny not_queueable]
- name: calling a child Job elastic does not let it grow
  kinds: *job
  policy: *capped
  stored: {metadata: *child, labels: *queued, annotations: &elastic {kueue.x-k8s.io/elastic-job: "true"}}
  object: {metadata: *child, labels: *queued, annotations: *elastic, spec: {parallelism: 2}}
  findings: [Deny not_queueable]

- name: a pod may not be taken from its Job by its label
  kinds: [Pod]
  policy: *capped
  stored:
    metadata: &ofJob {ownerReferences: [{apiVersion: batch/v1, kind: Job, name: train, uid: "1", controller: true}]}
    labels: &selected {batch.kubernetes.io/controller-uid: "1"}
  object: {metadata: *ofJob}
  findings: [Warn missing_queue, Warn not_queueable, Deny not_queueable]
  says: [ties the pod to its job]
- name: or by another controller
  kinds: [Pod]
  policy: *capped
  stored: {metadata: *ofJob, labels: *selected}
  object: {metadata: {ownerReferences: [{apiVersion: v1, kind: ConfigMap, name: other, uid: "2", controller: true}]}, labels: *selected}
  findings: [Warn missing_queue, Deny not_queueable]
- name: but it may be orphaned
  kinds: [Pod]
  policy: *capped
  stored: {metadata: *ofJob, labels: *selected}
  object: {labels: *selected}
  findings: [Warn missing_queue]
