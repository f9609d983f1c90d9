apiVersion: gpugate.dev/v1alpha1
kind: PolicyTest
policies: [policy.yaml, ../research.yaml, ../../cluster.yaml]
namespace: research
cases:
  - name: both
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
                resources: {requests: {cpu: 4, memory: 16Gi}, limits: {nvidia.com/gpu: 1}}

  - name: no memory
    expect: {allowed: false, codes: [failed_validation], rules: [requests-required]}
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
                resources: {requests: {cpu: 4}, limits: {nvidia.com/gpu: 1}}

  - name: neither
    expect: {allowed: false, codes: [failed_validation], rules: [requests-required]}
    object:
      apiVersion: v1
      kind: Pod
      metadata: {name: test}
      spec:
        restartPolicy: Never
        containers:
          - name: main
            image: ghcr.io/acme/train:1.4
            resources: {limits: {nvidia.com/gpu: 1}}
