apiVersion: gpugate.dev/v1alpha1
kind: PolicyTest
policies: [policy.yaml, ../research.yaml, ../../cluster.yaml]
namespace: research
cases:
  - name: the default run time
    expect: {allowed: true, codes: [], flavors: [a100, h100, l4]}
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

  - name: a week
    expect: {allowed: true, codes: [], flavors: [a100, l4]}
    object:
      apiVersion: batch/v1
      kind: Job
      metadata: {name: test, annotations: {gpugate.dev/estimated-hours: "168"}}
      spec:
        template:
          spec:
            restartPolicy: Never
            containers:
              - name: main
                image: ghcr.io/acme/train:1.4
                resources: {limits: {nvidia.com/gpu: 1}}

  - name: a service
    expect: {allowed: true, codes: [], flavors: [a100, l4]}
    object:
      apiVersion: v1
      kind: Pod
      metadata: {name: test}
      spec:
        containers:
          - name: main
            image: ghcr.io/acme/train:1.4
            resources: {limits: {nvidia.com/gpu: 1}}

  - name: a week on the H100s alone
    expect: {allowed: false, codes: [failed_validation], rules: [short-runs-on-expensive-gpus], message: h100 costs 6.00}
    object:
      apiVersion: batch/v1
      kind: Job
      metadata: {name: test, annotations: {gpugate.dev/estimated-hours: "168"}}
      spec:
        template:
          spec:
            restartPolicy: Never
            nodeSelector: {nvidia.com/gpu.product: NVIDIA-H100-80GB-HBM3}
            containers:
              - name: main
                image: ghcr.io/acme/train:1.4
                resources: {limits: {nvidia.com/gpu: 1}}
