apiVersion: gpugate.dev/v1alpha1
kind: PolicyTest
policies: [policy.yaml, ../research.yaml, ../../cluster.yaml]
namespace: research
cases:
  - name: scratch space
    expect: {allowed: true, codes: []}
    object:
      apiVersion: batch/v1
      kind: Job
      metadata: {name: test}
      spec:
        template:
          spec:
            restartPolicy: Never
            volumes: [{name: data, hostPath: {path: /scratch/data}}]
            containers:
              - name: main
                image: ghcr.io/acme/train:1.4
                resources: {limits: {nvidia.com/gpu: 1}}

  - name: the host's devices
    expect: {allowed: false, codes: [failed_validation], rules: [host-paths]}
    object:
      apiVersion: batch/v1
      kind: Job
      metadata: {name: test}
      spec:
        template:
          spec:
            restartPolicy: Never
            volumes: [{name: dev, hostPath: {path: /dev}}]
            containers:
              - name: main
                image: ghcr.io/acme/train:1.4
                resources: {limits: {nvidia.com/gpu: 1}}

  - name: a named node
    expect: {allowed: false, codes: [failed_validation], rules: [no-node-name]}
    object:
      apiVersion: batch/v1
      kind: Job
      metadata: {name: test}
      spec:
        template:
          spec:
            restartPolicy: Never
            nodeName: gpu-17
            containers:
              - name: main
                image: ghcr.io/acme/train:1.4
                resources: {limits: {nvidia.com/gpu: 1}}
