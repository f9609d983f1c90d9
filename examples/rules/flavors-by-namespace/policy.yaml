# Each Namespace lists its flavors in an annotation, so that one policy serves every team. One with no list gets the
# cheapest flavor.
apiVersion: gpugate.dev/v1alpha1
kind: GPUAdmissionPolicy
metadata:
  name: flavors-by-namespace
spec:
  version: "1"
  match:
    namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: research}}
  # Only queued work has a flavor.
  queue: {required: true}
  validations:
    - name: flavors-by-namespace
      expression: flavor.name in namespaceObject.metadata.annotations[?'example.com/gpu-flavors'].orValue('l4').split(',')
      message: Your namespace has not been granted this flavor.
