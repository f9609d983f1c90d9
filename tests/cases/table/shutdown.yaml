- name: a long grace period counts toward the GPU-hours of every kind of job
  kinds: [all]
  except: [LeaderWorkerSet, Deployment, StatefulSet, RayCluster, RayService, TrainJob, SparkApplication]
  policy: &ceiling {maxGPUHoursPerWorkload: 1, runTime: {default: 1h}}
  object: {pod: {restartPolicy: Never, terminationGracePeriodSeconds: 3600}}
  findings: [Deny over_gpu_hours]
  says: [terminationGracePeriodSeconds adds 1h, that is 2 GPU-hours, lower terminationGracePeriodSeconds]
- name: so does that of a Spark role's template
  kinds: [SparkApplication]
  policy: *ceiling
  object: {spec: {executor: {template: {spec: {terminationGracePeriodSeconds: 3600}}}}}
  findings: [Deny over_gpu_hours]
- name: one of a minute does not
  policy: *ceiling
  object: {pod: {terminationGracePeriodSeconds: 60}}
- name: one second more does
  kinds: &jobs [Job, RayJob, JobSet]
  policy: *ceiling
  object: {pod: {terminationGracePeriodSeconds: 61}}
  findings: [Deny over_gpu_hours]
  says: [adds 1m1s]
- name: a negative one is no wait
  policy: *ceiling
  object: {pod: {terminationGracePeriodSeconds: -1}}
- name: the largest one does not wrap
  kinds: *jobs
  policy: *ceiling
  budget: {gpuHours: 10, period: Once, start: "2020-01-01"}
  object: {labels: &queued {kueue.x-k8s.io/queue-name: gpu}, pod: {terminationGracePeriodSeconds: 9223372036854775807}}
  findings: [Deny over_gpu_hours, Deny over_budget]
- name: it lengthens neither the run time nor Kueue's limit
  kinds: *jobs
  policy: {runTime: {default: 1h, max: 1h, enforce: true}}
  object: {pod: {terminationGracePeriodSeconds: 3600}}
  result: {label kueue.x-k8s.io/max-exec-time-seconds: "3600"}

- name: a Ray cluster's TTL counts, and its pods' grace period after it
  kinds: [RayJob]
  policy: {maxGPUHoursPerWorkload: 500, runTime: {default: 30m}}
  object: {limits: {nvidia.com/gpu: 8}, spec: {ttlSecondsAfterFinished: 259200}, pod: {terminationGracePeriodSeconds: 1800}}
  findings: [Deny over_gpu_hours]
  says: [spec.ttlSecondsAfterFinished adds 72h, that is 584 GPU-hours]
- name: also under a schedule
  kinds: [RayCronJob]
  policy: *ceiling
  object: {spec: {jobTemplate: {ttlSecondsAfterFinished: 1}}}
  findings: [Deny over_gpu_hours]
- name: also in an AppWrapper, which cannot keep the cluster for ever either
  kinds: [AppWrapper]
  policy: {maxGPUHoursPerWorkload: 1, runTime: {default: 1h}, queue: {default: gpu}}
  object:
    set:
      /spec/components:
        - template:
            apiVersion: ray.io/v1
            kind: RayJob
            spec:
              ttlSecondsAfterFinished: 7200
              deletionStrategy: {onSuccess: {policy: DeleteNone}, onFailure: {policy: DeleteCluster}}
              rayClusterSpec: {headGroupSpec: {template: {spec: {containers: [{name: c, resources: {limits: {nvidia.com/gpu: 1}}}]}}}}
  findings: [Deny not_queueable, Deny over_gpu_hours]
  says: [that is 3 GPU-hours]
- name: also in a deletion rule
  kinds: [RayJob]
  policy: *ceiling
  object: {spec: {deletionStrategy: {deletionRules: [{policy: DeleteCluster, condition: {jobStatus: FAILED, ttlSeconds: 7200}}]}}}
  findings: [Deny over_gpu_hours]
  says: [that is 3 GPU-hours]
- name: a Job's TTL keeps only pods that have ended
  kinds: [Job, JobSet]
  policy: *ceiling
  object: {spec: {ttlSecondsAfterFinished: 259200}}
- name: a deletion policy may not keep the GPU pods for ever
  kinds: [RayJob]
  policy: {queue: {default: gpu}}
  object: {spec: {deletionStrategy: {onSuccess: {policy: DeleteWorkers}, onFailure: {policy: DeleteNone}}}}
  findings: [Deny not_queueable]
  says: [onFailure.policy keeps GPU pods running]

- name: the TTL counts toward the cost ceiling
  kinds: [RayJob]
  policy: {maxCostPerWorkload: "1", queue: {default: gpu}, runTime: {default: 1h}}
  object: {spec: &ttl {ttlSecondsAfterFinished: 3600}}
  findings: [Deny over_budget]
  says: [costs at least 1.40 USD]
- name: and toward a budget
  kinds: [RayJob]
  policy: {queue: {default: gpu}, runTime: {default: 1h}}
  budget: {gpuHours: 1.5}
  object: {spec: *ttl}
  findings: [Deny over_budget]
  says: [would use 2 GPU-hours]
- name: an update that raises it is judged
  kinds: [RayJob]
  policy: *ceiling
  stored: {spec: *ttl}
  object: {spec: {ttlSecondsAfterFinished: 3601}}
  findings: [Deny over_gpu_hours]
- name: one that lowers it is excused
  kinds: [RayJob]
  policy: *ceiling
  stored: {spec: *ttl}
  object: {spec: {ttlSecondsAfterFinished: 3599}}
  findings: [Warn over_gpu_hours]

- name: a probe's long grace period may not be longer than its pod's
  object: {pod: {terminationGracePeriodSeconds: 0, initContainers: &probed [{name: helper, image: ghcr.io/acme/helper:1, restartPolicy: Always, livenessProbe: {exec: {command: ["false"]}, terminationGracePeriodSeconds: 3600}}]}}
  findings: [Deny shortened_grace_period]
  says: [livenessProbe.terminationGracePeriodSeconds is longer than the pod's own]
- name: it may be as long
  object: {pod: {terminationGracePeriodSeconds: 3600, initContainers: *probed}}
- name: the probes of a Spark role's template are checked too
  kinds: [SparkApplication]
  object: {spec: {executor: {template: {spec: {initContainers: *probed}}}}}
  findings: [Deny shortened_grace_period]
