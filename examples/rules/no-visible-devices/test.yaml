apiVersion: gpugate.dev/v1alpha1
kind: PolicyTest
policies: [policy.yaml, ../research.yaml, ../../cluster.yaml]
namespace: research
cases:
  - name: other variables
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
                env: [{name: NCCL_DEBUG, value: INFO}]

  - name: hiding the GPUs
    expect: {allowed: true, codes: []}
    object:
      apiVersion: v1
      kind: Pod
      metadata: {name: test}
      spec:
        restartPolicy: Never
        containers:
          - name: main
            image: ghcr.io/acme/train:1.4
            env: [{name: NVIDIA_VISIBLE_DEVICES, value: void}]

  - name: all GPUs for a pod that asks for none
    expect: {allowed: false, codes: [failed_validation], rules: [no-visible-devices]}
    object:
      apiVersion: v1
      kind: Pod
      metadata: {name: test}
      spec:
        restartPolicy: Never
        containers:
          - name: main
            image: ghcr.io/acme/train:1.4
            env: [{name: NVIDIA_VISIBLE_DEVICES, value: all}]

  - name: a value from elsewhere
    expect: {allowed: false, codes: [failed_validation], rules: [no-visible-devices]}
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
                env: [{name: NVIDIA_VISIBLE_DEVICES, valueFrom: {configMapKeyRef: {name: gpus, key: all}}}]
