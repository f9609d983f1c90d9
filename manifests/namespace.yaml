# It holds the journal, so it is apart from gpugate.yaml, which an uninstall deletes.
apiVersion: v1
kind: Namespace
metadata:
  name: gpugate-system
  labels:
    pod-security.kubernetes.io/enforce: restricted
