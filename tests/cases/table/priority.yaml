- name: a listed class may be named
  policy: &rules {allowedPriorityClasses: [normal, spare]}
  given: &classes
    - {apiVersion: kueue.x-k8s.io/v1beta2, kind: WorkloadPriorityClass, metadata: {name: normal}, value: 10}
    - {apiVersion: kueue.x-k8s.io/v1beta2, kind: WorkloadPriorityClass, metadata: {name: urgent, annotations: {gpugate.dev/price-factor: "2"}}, value: 100}
    - {apiVersion: kueue.x-k8s.io/v1beta2, kind: WorkloadPriorityClass, metadata: {name: spare, annotations: {gpugate.dev/best-effort: "true"}}, value: -10}
    - {apiVersion: kueue.x-k8s.io/v1beta2, kind: WorkloadPriorityClass, metadata: {name: typo, annotations: {gpugate.dev/price-factor: "2x"}}, value: 10}
    - {apiVersion: scheduling.k8s.io/v1, kind: PriorityClass, metadata: {name: everyday}, value: 1, globalDefault: true}
  object: {labels: {kueue.x-k8s.io/priority-class: normal}}

- name: so may no class
  policy: *rules
  given: *classes

- name: and the cluster's default class, which Kubernetes writes into a pod
  policy: *rules
  given: *classes
  object: {pod: {priorityClassName: everyday}}

- name: another class in the label is refused
  policy: *rules
  given: *classes
  object: &urgent {labels: {kueue.x-k8s.io/priority-class: urgent}}
  findings: [Deny disallowed_priority_class]
  says: ["Use normal or spare, or name no class."]

- name: and in a pod, even beside a listed label
  policy: *rules
  given: *classes
  object: {labels: {kueue.x-k8s.io/priority-class: normal}, pod: {priorityClassName: urgent}}
  findings: [Deny disallowed_priority_class]
  says: [priorityClassName]

- name: and in an update
  policy: *rules
  given: *classes
  created: {labels: {kueue.x-k8s.io/priority-class: normal}}
  object: *urgent
  findings: [Deny disallowed_priority_class]

- name: an exception can waive one class
  policy: *rules
  given: *classes
  exception: {codes: [disallowed_priority_class], values: [urgent]}
  object: *urgent
  findings: [Waived disallowed_priority_class]

- name: a best-effort class that no policy lists is ordinary work
  policy: {namespaceGPUQuota: {"*": 4}, queue: {default: gpu}}
  given: *classes
  object: &large {labels: {kueue.x-k8s.io/priority-class: spare}, limits: {nvidia.com/gpu: 8}}
  findings: [Warn disallowed_priority_class, Deny over_namespace_quota]

- name: one that is listed is outside the cap
  policy: {namespaceGPUQuota: {"*": 4}, queue: {default: gpu}, allowedPriorityClasses: [spare]}
  given: *classes
  object: *large

- name: a factor counts toward the cost ceiling
  kinds: [Job]
  policy: &ceiling {maxCostPerWorkload: "10", runTime: {default: 1h}, queue: {default: hopper}}
  given: *classes
  object: *urgent
  findings: [Deny over_budget]
  says: [at price factor 2]

- name: a factor that cannot be read is named
  kinds: [Job]
  policy: *ceiling
  given: *classes
  object: {labels: {kueue.x-k8s.io/priority-class: typo}}
  findings: [Deny undecidable]
  says: [2x]
