apiVersion: gpugate.dev/v1alpha1
kind: PolicyTest
policies: [policy.yaml, ../research.yaml, ../../cluster.yaml]
namespace: research
cases:
  - name: it gets the default run time
    expect: {allowed: true, codes: [], labels: {kueue.x-k8s.io/max-exec-time-seconds: "28800"}}
    object:
      apiVersion: apps/v1
      kind: StatefulSet
      metadata: {name: test}
      spec:
        selector: {matchLabels: {app: notebook}}
        template:
          metadata: {labels: {app: notebook}}
          spec:
            containers:
              - name: main
                image: ghcr.io/acme/train:1.4
                resources: {limits: {nvidia.com/gpu: 1}}

  - name: a longer one than the limit
    expect: {allowed: false, codes: [over_run_time]}
    object:
      apiVersion: v1
      kind: Pod
      metadata: {name: test, labels: {app: notebook}, annotations: {gpugate.dev/estimated-hours: "24"}}
      spec:
        containers:
          - name: main
            image: ghcr.io/acme/train:1.4
            resources: {limits: {nvidia.com/gpu: 1}}

  - name: too many GPUs
    expect: {allowed: false, codes: [failed_validation], rules: [small-notebooks]}
    object:
      apiVersion: apps/v1
      kind: StatefulSet
      metadata: {name: test}
      spec:
        selector: {matchLabels: {app: notebook}}
        template:
          metadata: {labels: {app: notebook}}
          spec:
            containers:
              - name: main
                image: ghcr.io/acme/train:1.4
                resources: {limits: {nvidia.com/gpu: 4}}

  - name: another service is left alone
    expect: {allowed: true, codes: [], labels: {kueue.x-k8s.io/max-exec-time-seconds: null}}
    object:
      apiVersion: v1
      kind: Pod
      metadata: {name: test, labels: {app: inference}}
      spec:
        containers:
          - name: main
            image: ghcr.io/acme/train:1.4
            resources: {limits: {nvidia.com/gpu: 4}}
