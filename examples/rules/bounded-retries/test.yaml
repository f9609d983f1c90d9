apiVersion: gpugate.dev/v1alpha1
kind: PolicyTest
policies: [policy.yaml, ../research.yaml, ../../cluster.yaml]
namespace: research
cases:
  - name: Kubernetes' default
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

  - name: too many
    expect: {allowed: false, codes: [failed_validation], rules: [bounded-retries]}
    object:
      apiVersion: batch/v1
      kind: Job
      metadata: {name: test}
      spec:
        backoffLimit: 100
        template:
          spec:
            restartPolicy: Never
            containers:
              - name: main
                image: ghcr.io/acme/train:1.4
                resources: {limits: {nvidia.com/gpu: 1}}

  - name: a PyTorchJob with a limit
    expect: {allowed: true, codes: []}
    object:
      apiVersion: kubeflow.org/v1
      kind: PyTorchJob
      metadata: {name: test}
      spec:
        runPolicy: {backoffLimit: 2}
        pytorchReplicaSpecs:
          Worker:
            replicas: 2
            template:
              spec:
                containers:
                  - name: main
                    image: ghcr.io/acme/train:1.4
                    resources: {limits: {nvidia.com/gpu: 1}}

  - name: a PyTorchJob without one
    expect: {allowed: false, codes: [failed_validation], rules: [bounded-retries]}
    object:
      apiVersion: kubeflow.org/v1
      kind: PyTorchJob
      metadata: {name: test}
      spec:
        pytorchReplicaSpecs:
          Worker:
            replicas: 2
            template:
              spec:
                containers:
                  - name: main
                    image: ghcr.io/acme/train:1.4
                    resources: {limits: {nvidia.com/gpu: 1}}

  - name: a RayJob is not retried by default
    expect: {allowed: true, codes: []}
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
