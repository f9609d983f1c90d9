apiVersion: gpugate.dev/v1alpha1
kind: PolicyTest
policies: [policy.yaml, ../research.yaml, ../../cluster.yaml]
namespace: research
cases:
  - name: two whole nodes
    expect: {allowed: true, codes: []}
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
                    resources: {limits: {nvidia.com/gpu: 8}}

  - name: less than one node
    expect: {allowed: true, codes: []}
    object:
      apiVersion: kubeflow.org/v1
      kind: PyTorchJob
      metadata: {name: test}
      spec:
        pytorchReplicaSpecs:
          Worker:
            replicas: 4
            template:
              spec:
                containers:
                  - name: main
                    image: ghcr.io/acme/train:1.4
                    resources: {limits: {nvidia.com/gpu: 1}}

  - name: halves of four nodes
    expect: {allowed: false, codes: [failed_validation], rules: [whole-nodes]}
    object:
      apiVersion: kubeflow.org/v1
      kind: PyTorchJob
      metadata: {name: test}
      spec:
        pytorchReplicaSpecs:
          Worker:
            replicas: 4
            template:
              spec:
                containers:
                  - name: main
                    image: ghcr.io/acme/train:1.4
                    resources: {limits: {nvidia.com/gpu: 4}}

  - name: a sweep is not covered
    expect: {allowed: true, codes: []}
    object:
      apiVersion: batch/v1
      kind: Job
      metadata: {name: test}
      spec:
        parallelism: 16
        template:
          spec:
            restartPolicy: Never
            containers:
              - name: main
                image: ghcr.io/acme/train:1.4
                resources: {limits: {nvidia.com/gpu: 1}}
