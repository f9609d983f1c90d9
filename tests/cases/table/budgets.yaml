- name: what fits an unspent budget is let through, behind the gate
  policy: &policy {queue: {default: gpu}, runTime: {default: 10h}}
  budget: {gpuHours: 10}
  result: {annotation kueue.x-k8s.io/admission-gated-by: gpugate.dev/admission-check}
- name: what could not fit even an unspent budget
  kinds: &jobs [Job, RayJob, JobSet]
  policy: *policy
  budget: {gpuHours: 9.5}
  findings: [Deny over_budget]
  says: ['would use 10 GPU-hours in one period, and all of budget "team" is 9.5.']
- name: a grant counts toward it
  kinds: *jobs
  policy: *policy
  budget: {gpuHours: 9, grants: [{name: extra, gpuHours: 1}]}
- name: so does being spread over periods
  kinds: *jobs
  policy: {queue: {default: gpu}, runTime: {default: 100h}}
  budget: {gpuHours: 24, period: Daily}
- name: money is judged on the cheapest flavor that it could get
  kinds: *jobs
  policy: *policy
  budget: {cost: "6.99"}
  findings: [Deny over_budget]
  says: [would use 7.00 USD]
- name: a service needs room for one hour
  kinds: [LeaderWorkerSet]
  policy: *policy
  budget: {gpuHours: 1}
  object: {limits: {nvidia.com/gpu: 2}}
  findings: [Deny over_budget]
- name: a budget that only warns
  kinds: *jobs
  policy: *policy
  budget: {gpuHours: 1, onExhausted: Warn}
  findings: [Warn over_budget]
  result: {annotation kueue.x-k8s.io/admission-gated-by: null}
- name: another team's budget
  policy: *policy
  budget: {gpuHours: 0, scope: {team: speech}}
  object: {labels: {team: vision}}
- name: a binding budget makes the check required
  policy: {queue: {default: ungated}}
  budget: {gpuHours: 10}
  findings: [Deny queue_not_gated]
- name: a budget that has yet to start refuses nothing
  policy: {queue: {default: anything}}
  budget: {cost: "100", period: Once, start: "2999-01-01"}
- name: a budget in money, and a flavor with no price
  policy: {queue: {default: anything}}
  budget: {cost: "100"}
  findings: [Deny undecidable]
