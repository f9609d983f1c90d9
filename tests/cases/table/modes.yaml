- name: Warn changes nothing and refuses nothing
  policy: {mode: Warn, requiredLabels: [team], queue: {default: gpu}}
  findings: [Warn missing_required_label]
  untouched: true

- name: Audit only records
  policy: {mode: Audit, requiredLabels: [team], queue: {default: gpu}}
  findings: [Audit missing_required_label]
  untouched: true

- name: they report nothing that Enforce would have put right
  policy: {mode: Warn, requiredLabels: [team], allowedFlavors: [l4], queue: {default: gpu, required: true}}
  object: {metadata: {namespace: ml-vision}}
  untouched: true

- name: a policy on trial does not change what an enforced one decides
  policies:
    enforced: {queue: {default: gpu}}
    trial: {mode: Audit, priority: 9, queue: {default: large, override: true}}
  result: {queue: gpu}

- name: every policy that matches must be satisfied
  policies:
    a: {requiredLabels: [team]}
    b: {maxGPUsPerWorkload: 0}
  findings: [Deny missing_required_label, Deny over_workload_gpus]

- name: work with no accelerator is not matched
  policy: {requiredLabels: [team], queue: {default: gpu}}
  object: &cpu {limits: {cpu: 1, nvidia.com/gpu: 0}}
  gpus: 0
  untouched: true

- name: unless the policy asks for all
  policy: {requiredLabels: [team], match: {workloads: All}}
  object: *cpu
  findings: [Deny missing_required_label]

- name: a namespace outside the selector gets no opinion
  policy: &prod
    requiredLabels: [owner]
    match: {namespaceSelector: {matchExpressions: [{key: tier, operator: In, values: [prod]}]}}
  untouched: true

- name: one inside it is judged
  policy: *prod
  object: {metadata: {namespace: ml-vision}}
  findings: [Deny missing_required_label]
