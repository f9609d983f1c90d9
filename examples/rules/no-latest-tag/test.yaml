apiVersion: gpugate.dev/v1alpha1
kind: PolicyTest
policies: [policy.yaml, ../research.yaml, ../../cluster.yaml]
namespace: research
cases:
  - name: a version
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

  - name: a digest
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
                image: ghcr.io/acme/train:latest@sha256:abababababababababababababababababababababababababababababababab
                resources: {limits: {nvidia.com/gpu: 1}}

  - name: latest
    expect: {allowed: false, codes: [failed_validation], rules: [no-latest-tag], message: "ghcr.io/acme/train:latest"}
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
                image: ghcr.io/acme/train:latest
                resources: {limits: {nvidia.com/gpu: 1}}

  - name: a port is no tag
    expect: {allowed: false, codes: [failed_validation], rules: [no-latest-tag]}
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
                image: registry.example.com:5000/train
                resources: {limits: {nvidia.com/gpu: 1}}
