- name: one rule covers every kind
  kinds: [all]
  except: [SparkApplication]
  policy: &cpu
    variables: [{name: gpuSets, expression: "workload.podSets.filter(p, p.gpus > 0.0)"}]
    validations:
      - name: cpu-per-gpu
        expression: variables.gpuSets.all(p, p.cpu <= 12.0 * p.gpus)
        messageExpression: "'It has %.1f CPUs.'.format([variables.gpuSets[0].cpu])"
        fix: Lower the CPU request.
  object: &greedy {limits: {nvidia.com/gpu: 1, cpu: 12500m}}
  findings: [Deny failed_validation]
  says: ['spec breaks rule "cpu-per-gpu": It has 12.5 CPUs.', Lower the CPU request.]

- name: and lets in what meets it
  policy: *cpu
  object: {limits: {nvidia.com/gpu: 2, cpu: 24}}

- name: a Spark role has Spark's requests and a template of its fields
  kinds: [SparkApplication]
  policy:
    validations:
      - name: spark
        expression: "false"
        messageExpression: >-
          workload.podSets.filter(p, p.gpus > 0.0).map(p, '%.1f %.3f %s'.format(
            [p.cpu, p.memoryGiB, p.template.spec.containers[0].env.map(e, e.name).join(' ')])).join()
  object:
    spec:
      sparkConf: {spark.kubernetes.executor.request.cores: 2500m, spark.executorEnv.OF_CONF: "1"}
      executor: {memory: 2g, env: [{name: OF_ROLE, value: "1"}]}
  findings: [Deny failed_validation]
  # A Python application has an overhead of 40%.
  says: [2.5 2.800 OF_ROLE OF_CONF]

- name: a TrainJob's template has the trainer's variables
  kinds: [TrainJob]
  policy: &env
    validations:
      - name: no-override
        expression: workload.podSets.all(p, p.template.spec.containers.all(c, c.?env.orValue([]).all(e, e.name != 'GPUS')))
  object: {spec: {trainer: {env: [{name: GPUS, value: all}]}}}
  findings: [Deny failed_validation]
  says: ["Failed expression: `workload.podSets.all(p"]

- name: any other kind's has its containers' variables
  kinds: [Job, RayJob, AppWrapper, Pod, CronJob]
  policy: *env
  object:
    pod: {containers: [{name: main, image: x, env: [{name: GPUS, value: all}], resources: {limits: {nvidia.com/gpu: 1}}}]}
  findings: [Deny failed_validation]

- name: the workload has the values that the mutation gives it
  kinds: [Job]
  policy:
    queue: {default: gpu}
    runTime: {default: 2h}
    validations:
      - name: show
        expression: "false"
        messageExpression: >-
          [workload.kind, workload.name, workload.namespace, workload.team, workload.queue, workload.labels.team,
           workload.labels.app, workload.annotations.note, string(workload.runTime), string(workload.gpus),
           string(workload.podSets[0].count), workload.podSets[0].images[0], string(workload.isService),
           namespaceObject.metadata.labels.tier, string(object.spec.parallelism)].join(' ')
  object: {metadata: {namespace: ml-vision}, podLabels: {app: x}, annotations: {note: hello}, spec: {parallelism: 3}}
  findings: [Deny failed_validation]
  says: ["Job train ml-vision vision gpu vision x hello 7200s 3 3 ghcr.io/acme/train:1 false prod 3"]

- name: a quantity is a string, however the file writes it
  kinds: [Job, RayJob]
  policy:
    validations:
      - {name: one, expression: "workload.podSets.exists(p, p.template.spec.containers[0].resources.?limits[?'nvidia.com/gpu'] == optional.of('1'))"}

- name: a rule can read who sends the request
  kinds: [Job]
  user: bob
  policy:
    validations: [{name: only-alice, expression: "request.userInfo.username == 'alice' && workload.submitter == 'alice'"}]
  findings: [Deny failed_validation]

- name: an error during evaluation refuses, and no exception waives that
  kinds: [Job]
  policy: {validations: [{name: project, expression: "workload.labels.project != ''"}]}
  exception: {codes: [failed_validation]}
  findings: [Deny undecidable]
  says: ['cannot be judged by rule "project": there is no field or key "project".']

- name: so does exceeding the cost limit
  kinds: [Job]
  policy: {validations: [{name: slow, expression: "lists.range(2000).all(a, lists.range(2000).all(b, a + b >= 0)) || true"}]}
  findings: [Deny undecidable]
  says: [it exceeds the cost limit of 1000000 steps]

- name: a message that fails gives way to the fixed one
  kinds: [Job]
  policy: {validations: [{name: never, expression: "false", message: Not today., messageExpression: workload.labels.none}]}
  findings: [Deny failed_validation]
  says: [Not today.]

- name: a mode applies to a house rule too
  kinds: [Job]
  policy: {<<: *cpu, mode: Warn}
  object: *greedy
  findings: [Warn failed_validation]

- name: an exception waives the rules that it names
  kinds: [Job]
  policy: {validations: [{name: one, expression: "false"}, {name: other, expression: "false"}]}
  exception: {codes: [failed_validation], values: [other]}
  findings: [Deny failed_validation, Waived failed_validation]

- name: an update may go on breaking a house rule
  kinds: [Job, JobSet]
  policy: *cpu
  stored: *greedy
  object: {<<: *greedy, annotations: {note: x}}
  findings: [Warn failed_validation]

- name: but not with more CPU
  kinds: [Deployment]
  policy: *cpu
  stored: *greedy
  object: {limits: {nvidia.com/gpu: 1, cpu: 50}}
  findings: [Deny failed_validation]

- name: nor with more pods
  kinds: [Deployment]
  policy: *cpu
  stored: *greedy
  object: {<<: *greedy, spec: {replicas: 2}}
  findings: [Deny failed_validation]

- name: one broken rule does not excuse another
  kinds: [Job]
  policy: {validations: [{name: old, expression: "false"}, {name: new, expression: "!('x' in workload.annotations)"}]}
  stored: {}
  object: {annotations: {x: "1"}}
  findings: [Warn failed_validation, Deny failed_validation]

- name: another user's update breaks nothing new
  kinds: [Job]
  user: bob
  policy: {validations: [{name: only-alice, expression: "request.userInfo.username == 'alice'"}]}
  stored: {}
  object: {annotations: {note: x}}
  findings: [Warn failed_validation]

- name: a flavor rule steers
  policy: &large
    queue: {default: gpu}
    validations: [{name: h100-for-large-jobs, expression: "flavor.name != 'h100' || workload.gpus >= 8.0", message: H100s are for large jobs.}]
  result: {terms: [{matchExpressions: [{key: nvidia.com/gpu.product, operator: NotIn, values: [H100]}]}]}

- name: and leaves alone a job for which it holds
  kinds: [Job]
  policy: *large
  object: {limits: {nvidia.com/gpu: 8}}
  result: {terms: null}

- name: it refuses a job that can get no other flavor
  kinds: [Job]
  policy: *large
  object: &hopper {pod: {nodeSelector: {nvidia.com/gpu.product: H100}}}
  findings: [Deny failed_validation]
  says: ['gets flavor h100, on which it breaks rule "h100-for-large-jobs": H100s are for large jobs.', "Ask for a100 ("]

- name: it warns where steering is off
  kinds: [Job]
  policy: {<<: *large, steerFlavors: false}
  findings: [Warn failed_validation]
  says: [may get flavor h100]

- name: in Warn mode it reports only what Enforce would refuse
  kinds: [Job]
  policy: {<<: *large, mode: Warn}
  untouched: true

- name: a waived flavor rule does not steer
  kinds: [Job]
  policy: *large
  exception: {codes: [failed_validation], values: [h100-for-large-jobs]}
  findings: [Waived failed_validation]
  result: {terms: null}

- name: a rule and a list that together leave no flavor refuse
  kinds: [Job]
  policy: {<<: *large, allowedFlavors: [h100]}
  findings: [Warn disallowed_flavor, Deny failed_validation]

- name: a flavor has its model, labels, annotations and price
  kinds: [Job]
  policy:
    queue: {default: gpu}
    validations:
      - name: cheap
        expression: >-
          flavor.price < 1.0 && flavor.model == 'L4' && flavor.nodeLabels.accelerated == 'true'
          && flavor.annotations['gpugate.dev/gpu-hour-price'] == '0.70'
  result: {terms: [{matchExpressions: [{key: nvidia.com/gpu.product, operator: NotIn, values: [A100, H100]}]}]}

- name: a flavor rule that fails on one flavor refuses, and does not steer
  kinds: [Job]
  policy: {queue: {default: unlabelled}, validations: [{name: cheap, expression: flavor.price < 1.0}]}
  findings: [Deny undecidable]
  says: ['rule "cheap" on flavor bare: there is no field or key "price"']
  result: {terms: null}

- name: a selector finds the labels that all pods share, and kinds narrow it further
  kinds: [StatefulSet, Pod]
  policy: &notebooks
    match: {selector: {matchLabels: {role: notebook}}, kinds: [Pod, StatefulSet]}
    validations: [{name: never, expression: "false"}]
  object: &notebook {podLabels: {role: notebook}}
  findings: [Deny failed_validation]

- name: another kind is not matched
  kinds: [JobSet]
  policy: *notebooks
  object: *notebook
  untouched: true

- name: nor are other labels
  kinds: [StatefulSet]
  policy: *notebooks
  untouched: true

- name: Job matches a CronJob too
  kinds: [CronJob]
  policy: {match: {kinds: [Job]}, validations: [{name: never, expression: "false"}]}
  findings: [Deny failed_validation]

- name: the update that leaves a selector is judged one last time
  kinds: [Deployment]
  policy: {match: {selector: {matchLabels: {role: notebook}}}, maxGPUsPerWorkload: 1}
  stored: {labels: {role: notebook}}
  object: {limits: {nvidia.com/gpu: 8}}
  findings: [Deny over_workload_gpus]

- name: a selector sees the Namespace's team
  kinds: [Job]
  policy: {mode: Warn, match: {selector: {matchLabels: {team: vision}}}, validations: [{name: never, expression: "false"}]}
  object: {metadata: {namespace: ml-vision}}
  findings: [Warn failed_validation]

- name: and the queue that another policy gives
  kinds: [Job]
  policies:
    default: {queue: {default: gpu}}
    short: {match: {selector: {matchLabels: {kueue.x-k8s.io/queue-name: gpu}}}, runTime: {default: 1h, enforce: true}}
  result: {label kueue.x-k8s.io/max-exec-time-seconds: "3600"}

- name: a selective policy does not change the team's key, whatever its priority
  kinds: [Job]
  policies:
    default: {teamLabelKey: group, teamGPUQuota: {"*": 8}, queue: {default: gpu}}
    jobs: {priority: 9, match: {kinds: [Job]}}
  object: {labels: {team: a}}
  findings: [Deny missing_team_label]

- name: services get a run time where a policy says so
  kinds: [StatefulSet, LeaderWorkerSet, RayCluster]
  policies: &timed
    default: {priority: 9, queue: {default: gpu}, runTime: {default: 24h, max: 2d, enforce: true}}
    services: {runTime: {default: 8h, max: 12h, enforce: true, services: true}}
  result: {label kueue.x-k8s.io/max-exec-time-seconds: "28800"}

- name: and are held to that policy's limit alone
  kinds: [StatefulSet]
  policies: *timed
  object: {annotations: {gpugate.dev/estimated-hours: "100"}}
  findings: [Deny over_run_time]
  says: [the limit is 12h]

- name: a Deployment gets no label, which Kueue would not read
  kinds: [Deployment]
  policies: *timed
  result: {label kueue.x-k8s.io/max-exec-time-seconds: null}

- name: a service's run time cannot be edited
  kinds: [StatefulSet]
  policies: *timed
  created: {}
  edit: {metadata: {annotations: {gpugate.dev/estimated-hours: "10"}}}
  findings: [Deny ineffective_edit]
