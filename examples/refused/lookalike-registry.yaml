# ghcr.io/acme-evil starts like ghcr.io/acme, but is another organisation.
apiVersion: batch/v1
kind: Job
metadata:
  name: lookalike
  namespace: ml-vision
  labels: {cost-center: cc-100}
spec:
  parallelism: 1
  completions: 1
  template:
    spec:
      restartPolicy: Never
      containers:
        - name: train
          image: ghcr.io/acme-evil/train:1.4
          resources:
            limits: {nvidia.com/gpu: 4}
