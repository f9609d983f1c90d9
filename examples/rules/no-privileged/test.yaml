apiVersion: gpugate.dev/v1alpha1
kind: PolicyTest
policies: [policy.yaml, ../research.yaml, ../../cluster.yaml]
namespace: research
cases:
  - name: a capability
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
                securityContext: {capabilities: {add: [IPC_LOCK]}}

  - name: a privileged container
    expect: {allowed: false, codes: [failed_validation], rules: [no-privileged]}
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
                      resources: {limits: {nvidia.com/gpu: 1}}
                      securityContext: {privileged: true}

  - name: a privileged init container
    expect: {allowed: false, codes: [failed_validation], rules: [no-privileged]}
    object:
      apiVersion: batch/v1
      kind: Job
      metadata: {name: test}
      spec:
        template:
          spec:
            restartPolicy: Never
            initContainers: [{name: tune, image: "busybox:1.37", securityContext: {privileged: true}}]
            containers:
              - name: main
                image: ghcr.io/acme/train:1.4
                resources: {limits: {nvidia.com/gpu: 1}}
