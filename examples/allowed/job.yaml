# Gets its team from the Namespace and its queue from the policy, and is kept off the H100s.
apiVersion: batch/v1
kind: Job
metadata:
  name: finetune
  namespace: ml-vision
  labels: {cost-center: cc-100}
spec:
  parallelism: 2
  completions: 2
  template:
    spec:
      restartPolicy: Never
      containers:
        - name: train
          image: ghcr.io/acme/train:1.4
          resources:
            limits: {nvidia.com/gpu: 4}
