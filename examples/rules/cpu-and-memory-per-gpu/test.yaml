apiVersion: gpugate.dev/v1alpha1
kind: PolicyTest
policies: [policy.yaml, ../research.yaml, ../../cluster.yaml]
namespace: research
cases:
  - name: exactly its share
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
                resources: {requests: {cpu: 24, memory: 240Gi}, limits: {nvidia.com/gpu: 2}}

  - name: too much CPU
    expect: {allowed: false, codes: [failed_validation], rules: [cpu-per-gpu]}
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
                resources: {requests: {cpu: 24500m}, limits: {nvidia.com/gpu: 2}}

  - name: too much memory in a RayJob's workers, whose head has no GPU
    expect: {allowed: false, codes: [failed_validation], rules: [memory-per-gpu], message: this has 200.}
    object:
      apiVersion: ray.io/v1
      kind: RayJob
      metadata: {name: test}
      spec:
        shutdownAfterJobFinishes: true
        rayClusterSpec:
          headGroupSpec:
            template:
              spec:
                containers:
                  - name: main
                    image: ghcr.io/acme/train:1.4
                    resources: {requests: {cpu: 4, memory: 16Gi}}
          workerGroupSpecs:
            - groupName: gpus
              replicas: 2
              template:
                spec:
                  containers:
                    - name: main
                      image: ghcr.io/acme/train:1.4
                      resources: {requests: {cpu: 4, memory: 200Gi}, limits: {nvidia.com/gpu: 1}}
