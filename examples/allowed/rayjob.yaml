# A head and two workers of one GPU each.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: tune
  namespace: ml-vision
  labels: {cost-center: cc-100}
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
                image: ghcr.io/acme/ray:2.52.0
                resources:
                  limits: {nvidia.com/gpu: 1}
