# Has no cost center, and its workers' image comes from Docker Hub.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: train
  namespace: ml-vision
spec:
  entrypoint: python tune.py
  shutdownAfterJobFinishes: true
  rayClusterSpec:
    headGroupSpec:
      rayStartParams: {}
      template:
        spec:
          containers:
            - name: head
              image: ghcr.io/acme/ray:2.52.0
    workerGroupSpecs:
      - groupName: workers
        replicas: 2
        rayStartParams: {}
        template:
          spec:
            containers:
              - name: worker
                image: rayproject/ray:2.52.0
                resources:
                  limits: {nvidia.com/gpu: 1}
