apiVersion: gpugate.dev/v1alpha1
kind: PolicyTest
policies: [policy.yaml, ../research.yaml, ../../cluster.yaml]
namespace: research
cases:
  - name: a small job is steered
    expect: {allowed: true, codes: [], flavors: [a100, l4]}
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
                resources: {limits: {nvidia.com/gpu: 2}}

  - name: a large job may have any flavor
    expect: {allowed: true, codes: [], flavors: [a100, h100, l4]}
    object:
      apiVersion: batch/v1
      kind: Job
      metadata: {name: test}
      spec:
        parallelism: 2
        template:
          spec:
            restartPolicy: Never
            containers:
              - name: main
                image: ghcr.io/acme/train:1.4
                resources: {limits: {nvidia.com/gpu: 4}}

  - name: a small job that insists is refused
    expect: {allowed: false, codes: [failed_validation], rules: [h100-for-large-jobs]}
    object:
      apiVersion: batch/v1
      kind: Job
      metadata: {name: test}
      spec:
        template:
          spec:
            restartPolicy: Never
            nodeSelector: {nvidia.com/gpu.product: NVIDIA-H100-80GB-HBM3}
            containers:
              - name: main
                image: ghcr.io/acme/train:1.4
                resources: {limits: {nvidia.com/gpu: 2}}
