- name: a selector on a model is judged with no queue at all
  policy: &models {allowedGPUModels: [A100, L4]}
  object: {pod: {nodeSelector: {nvidia.com/gpu.product: H100}}}
  findings: [Deny disallowed_gpu_model]
  says: ['asks for the model "H100".', Use A100 or L4.]

- name: a cloud's label names a model too, in its own case
  policy: *models
  object: {pod: {nodeSelector: {cloud.google.com/gke-accelerator: l4}}}

- name: affinity that may land on a forbidden model
  policy: *models
  object:
    pod:
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms: [{matchExpressions: [{key: nvidia.com/gpu.product, operator: In, values: [L4, H100]}]}]
  findings: [Deny disallowed_gpu_model]

- name: a named model is one mistake, even where a flavor repeats it
  policy: {allowedGPUModels: [A100, L4], queue: {default: gpu}}
  object: {pod: {nodeSelector: {nvidia.com/gpu.product: H100}}}
  findings: [Deny disallowed_gpu_model]

- name: a job with no selector is steered off the forbidden flavors
  policy: &l4 {allowedFlavors: [l4], queue: {default: gpu}}
  result: {terms: [{matchExpressions: [{key: nvidia.com/gpu.product, operator: NotIn, values: [A100, H100]}]}]}

- name: pods without accelerators are not steered
  kinds: [RayJob]
  policy: *l4
  result: {/spec/rayClusterSpec/headGroupSpec/template/spec/affinity: null}

- name: steering narrows every term that the job has
  policy: {allowedGPUModels: [A100, L4], queue: {default: gpu}}
  object:
    pod:
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              - matchExpressions: [&zone {key: zone, operator: In, values: [a]}]
              - matchFields: [&node {key: metadata.name, operator: In, values: [node-1]}]
  result:
    terms:
      - matchExpressions: [*zone, &not-h100 {key: nvidia.com/gpu.product, operator: NotIn, values: [H100]}]
      - {matchFields: [*node], matchExpressions: [*not-h100]}

- name: a job that already picks an allowed flavor is left alone
  policy: *l4
  object: {pod: {nodeSelector: {nvidia.com/gpu.product: L4}}}
  result: {terms: null}

- name: a job that picks a forbidden flavor is told how to get an allowed one
  policy: *l4
  object: {pod: {nodeSelector: {nvidia.com/gpu.product: H100}}}
  findings: [Deny disallowed_flavor]
  says: ['gets flavor h100 from queue "gpu"', "nvidia.com/gpu.product: L4"]

- name: a queue with no allowed flavor
  policy: *l4
  object: {labels: {kueue.x-k8s.io/queue-name: hopper}}
  findings: [Deny disallowed_flavor]
  says: [Use a queue that has l4.]

- name: a model is found through a flavor's annotation, when the flavor is an instance type
  policy: {allowedGPUModels: [L4], queue: {default: by-instance}}
  object: {pod: {nodeSelector: {nvidia.com/gpu.product: L4}}}
  result: {terms: [{matchExpressions: [{key: node.kubernetes.io/instance-type, operator: NotIn, values: [p5.48xlarge]}]}]}

- name: a flavor with no labels cannot be steered from, so the job is warned
  policy: {allowedFlavors: [l4], queue: {default: unlabelled}}
  findings: [Warn disallowed_flavor]
  says: [may get flavor bare]

- name: steering can be turned off
  policy: {allowedFlavors: [l4], steerFlavors: false, queue: {default: gpu}}
  findings: [Warn disallowed_flavor]
  result: {terms: null}

- name: a flavor of unknown model may hold any
  policy: &anything {allowedGPUModels: [L4], queue: {default: anything}}
  findings: [Deny disallowed_gpu_model]
  says: [model unknown]

- name: unless the job names an allowed one
  policy: *anything
  object: {pod: {nodeSelector: {nvidia.com/gpu.product: L4}}}

- name: a tainted flavor is out of reach
  policy: &spot {allowedFlavors: [l4], queue: {default: spot}}

- name: until the job tolerates it
  policy: *spot
  object: {pod: {tolerations: [{key: spot, operator: Exists}]}}
  findings: [Warn disallowed_flavor]

- name: two policies leave what both allow
  policies:
    a: {allowedFlavors: [h100, a100], queue: {default: gpu}}
    b: {allowedFlavors: [a100, l4]}
  result: {terms: [{matchExpressions: [{key: nvidia.com/gpu.product, operator: NotIn, values: [L4, H100]}]}]}

- name: and refuse when that is nothing
  policies:
    a: {allowedFlavors: [h100], queue: {default: gpu}}
    b: {allowedFlavors: [l4]}
  findings: [Deny disallowed_flavor]

- name: steering never contradicts the pods' own selector, although Kueue would still find a flavor
  kinds: [Job]
  policy: {allowedFlavors: [l4], queue: {default: by-instance}}
  object: {pod: {nodeSelector: {node.kubernetes.io/instance-type: p5.48xlarge}}}
  findings: [Warn disallowed_flavor]
  result: {terms: null}
