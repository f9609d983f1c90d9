# A job that waits or is restarted should run the image that it was submitted with. An image with no tag is latest
# too.
apiVersion: gpugate.dev/v1alpha1
kind: GPUAdmissionPolicy
metadata:
  name: no-latest-tag
spec:
  version: "1"
  match:
    namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: research}}
  variables:
    - name: floating
      expression: >-
        workload.podSets.map(p, p.images).flatten()
        .filter(image, !image.contains('@') && (image.endsWith(':latest') || !image.matches(':[^/]+$')))
  validations:
    - name: no-latest-tag
      expression: variables.floating == []
      messageExpression: "'The image ' + variables.floating[0] + ' has no fixed tag.'"
      fix: Give it a version or a digest.
