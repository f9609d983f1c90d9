apiVersion: gpugate.dev/v1alpha1
kind: PolicyTest
policies: [policy.yaml, ../research.yaml, ../../cluster.yaml]
namespace: research
cases:
  - name: one GPU needs none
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

  - name: a volume in memory
    expect: {allowed: true, codes: []}
    object:
      apiVersion: batch/v1
      kind: Job
      metadata: {name: test}
      spec:
        template:
          spec:
            restartPolicy: Never
            volumes: [{name: shm, emptyDir: {medium: Memory}}]
            containers:
              - name: main
                image: ghcr.io/acme/train:1.4
                resources: {limits: {nvidia.com/gpu: 4}}
                volumeMounts: [{name: shm, mountPath: /dev/shm}]

  - name: a volume on disk
    expect: {allowed: false, codes: [failed_validation], rules: [shared-memory]}
    object:
      apiVersion: batch/v1
      kind: Job
      metadata: {name: test}
      spec:
        template:
          spec:
            restartPolicy: Never
            volumes: [{name: shm, emptyDir: {}}]
            containers:
              - name: main
                image: ghcr.io/acme/train:1.4
                resources: {limits: {nvidia.com/gpu: 4}}
                volumeMounts: [{name: shm, mountPath: /dev/shm}]

  - name: no volume
    expect: {allowed: false, codes: [failed_validation], rules: [shared-memory]}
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
                      resources: {limits: {nvidia.com/gpu: 4}}
