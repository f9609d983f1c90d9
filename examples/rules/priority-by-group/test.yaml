apiVersion: gpugate.dev/v1alpha1
kind: PolicyTest
policies: [policy.yaml, ../research.yaml, ../../cluster.yaml]
namespace: research
cases:
  - name: no class
    as: student
    expect: {allowed: true, codes: []}
    object:
      apiVersion: batch/v1
      kind: Job
      metadata: {name: test}
      spec:
        template:
          spec:
            restartPolicy: Never
            containers:
              - name: main
                image: ghcr.io/acme/train:1.4
                resources: {limits: {nvidia.com/gpu: 1}}

  - name: a member of the group
    as: operator
    asGroups: [ml-on-call]
    expect: {allowed: true, codes: []}
    object:
      apiVersion: batch/v1
      kind: Job
      metadata: {name: test, labels: {kueue.x-k8s.io/priority-class: urgent}}
      spec:
        template:
          spec:
            restartPolicy: Never
            containers:
              - name: main
                image: ghcr.io/acme/train:1.4
                resources: {limits: {nvidia.com/gpu: 1}}

  - name: anyone else
    as: student
    expect: {allowed: false, codes: [failed_validation], rules: [urgent-for-on-call]}
    object:
      apiVersion: batch/v1
      kind: Job
      metadata: {name: test, labels: {kueue.x-k8s.io/priority-class: urgent}}
      spec:
        template:
          spec:
            restartPolicy: Never
            containers:
              - name: main
                image: ghcr.io/acme/train:1.4
                resources: {limits: {nvidia.com/gpu: 1}}
