- name: labels on the object reach every pod template
  kinds: [Job, RayJob, JobSet, LeaderWorkerSet, CronJob]
  policy: &labels
    requiredLabels: [team, cost-center]
    labelValues: {cost-center: {pattern: "cc-[0-9]+"}, tier: {oneOf: [dev, prod]}}
  object: {labels: {team: a, cost-center: cc-1, app: x}}
  result: {podLabel team: a, podLabel cost-center: cc-1, podLabel app: null, label app: x}

- name: every missing label is listed, with what it may be
  policy: *labels
  findings: [Deny missing_required_label, Deny missing_required_label]
  says: ['metadata.labels has no "team".', 'has no "cost-center".', "Add a label that matches cc-[0-9]+."]

- name: an empty value is no value
  policy: *labels
  object: {labels: {team: "", cost-center: cc-1}}
  findings: [Deny missing_required_label]

- name: a label on every pod template counts
  kinds: [Job, JobSet, LeaderWorkerSet]
  policy: *labels
  object: {podLabels: {team: a, cost-center: cc-1}}
  result: {label team: a}

- name: a label on some pod templates does not count
  kinds: [RayJob]
  policy: *labels
  object: {labels: {team: a}, podLabels: {cost-center: cc-1}}
  findings: [Deny missing_required_label]
  says: [do not all have one value]

- name: a pattern must match the whole value, and oneOf exactly
  policy: *labels
  object: {labels: {team: a, cost-center: cc-1x, tier: Prod}}
  findings: [Deny invalid_label_value, Deny invalid_label_value]
  says: ['metadata.labels.cost-center is "cc-1x".', Use a value that is dev or prod.]

- name: each branch of a pattern is anchored
  policy: {labelValues: {team: {pattern: "a|b"}}}
  object: {labels: {team: ab}}
  findings: [Deny invalid_label_value]

- name: the Namespace's labels are filled in, and only those that a policy names
  policy: *labels
  object: {metadata: {namespace: ml-vision}}
  result: {label team: vision, podLabel team: vision, podLabel cost-center: cc-7, label tier: null}

- name: nobody bills another team
  policy: {}
  object: {metadata: {namespace: ml-vision}, labels: {team: speech}}
  findings: [Deny label_mismatch]
  says: ['is "speech", but Namespace ml-vision says "vision".']

- name: nor through a pod template, where cost tools look
  policy: *labels
  object: {metadata: {namespace: ml-vision}, podLabels: {cost-center: cc-8}}
  findings: [Deny label_mismatch]

- name: the object and its templates must agree
  policy: *labels
  object: {labels: {team: a, cost-center: cc-1}, podLabels: {team: b}}
  findings: [Deny label_mismatch]

- name: the submitter is who sent it, whatever they claim
  user: bob
  object: {annotations: {gpugate.dev/submitter: alice}}
  result: {annotation gpugate.dev/submitter: bob}

- name: a trusted submitter may name another
  settings: {trustedSubmitters: [airflow]}
  user: airflow
  object: {annotations: {gpugate.dev/submitter: alice}}
  result: {annotation gpugate.dev/submitter: alice}
