# Sixteen GPUs, so the policy sends it to the queue "large".
apiVersion: jobset.x-k8s.io/v1alpha2
kind: JobSet
metadata:
  name: pretrain
  namespace: ml-vision
  labels: {cost-center: cc-100}
spec:
  replicatedJobs:
    - name: workers
      replicas: 1
      template:
        spec:
          parallelism: 2
          completions: 2
          template:
            spec:
              restartPolicy: Never
              containers:
                - name: train
                  image: nvcr.io/nvidia/pytorch:25.11-py3
                  resources:
                    limits: {nvidia.com/gpu: 8}
