apiVersion: gpugate.dev/v1alpha1
kind: GPUPolicyException
metadata:
  name: robots-vllm
spec:
  namespaces: [ml-robots]
  selector: {matchLabels: {app: vllm}}
  codes: [disallowed_image_registry]
  values: [docker.io/vllm]
  reason: The mirror is not ready; ticket OPS-1234
  expires: "2027-01-04T08:00:00Z"
