# Bills another team, and its cost center does not fit the pattern.
apiVersion: batch/v1
kind: Job
metadata:
  name: wrong-labels
  namespace: ml-vision
  labels: {team: speech, cost-center: research}
spec:
  parallelism: 1
  completions: 1
  template:
    spec:
      restartPolicy: Never
      containers:
        - name: train
          image: ghcr.io/acme/train:1.4
          resources:
            limits: {nvidia.com/gpu: 4}
