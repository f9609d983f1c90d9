- name: an exception waives its registry, with a warning
  policy: &registry {allowedImageRegistries: [ghcr.io/acme]}
  exception: &vllm {codes: [disallowed_image_registry], values: [docker.io/vllm], selector: {matchLabels: {app: vllm}}}
  object: &served {image: vllm/vllm-openai, labels: {app: vllm}}
  findings: [Waived disallowed_image_registry]
  says: ['Exception "mine" waives this until 2999-01-01']

- name: and no other registry
  policy: *registry
  exception: *vllm
  object: {image: vllm-evil/x, labels: {app: vllm}}
  findings: [Deny disallowed_image_registry]

- name: nor for other labels
  policy: *registry
  exception: *vllm
  object: {image: vllm/vllm-openai}
  findings: [Deny disallowed_image_registry]

- name: nor in another namespace
  policy: *registry
  exception: {codes: [disallowed_image_registry], namespaces: [ml-vision]}
  object: *served
  findings: [Deny disallowed_image_registry]

- name: nor once it has expired
  policy: *registry
  exception: {codes: [disallowed_image_registry], expires: "2020-01-01T00:00:00Z"}
  object: *served
  findings: [Deny disallowed_image_registry]

- name: labels are waived by key
  policy: {requiredLabels: [team, cost-center]}
  exception: {codes: [missing_required_label], values: [cost-center]}
  findings: [Deny missing_required_label, Waived missing_required_label]

- name: a waived flavor is not steered away from, and the others still are
  policy: {allowedFlavors: [l4], queue: {default: gpu}}
  exception: {codes: [disallowed_flavor], values: [h100]}
  findings: [Waived disallowed_flavor]
  result:
    terms: [{matchExpressions: [{key: nvidia.com/gpu.product, operator: NotIn, values: [A100]}]}]

- name: work that need not be queued is given no queue
  policy: {queue: {default: gpu, required: true}}
  exception: {codes: [missing_queue]}
  findings: [Waived missing_queue]
  result: {queue: null}
