apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - namespace.yaml
  - crds/gpuadjustments.yaml
  - crds/gpuadmissionpolicies.yaml
  - crds/gpuallowances.yaml
  - crds/gpubudgets.yaml
  - crds/gpupolicyexceptions.yaml
  - gpugate.yaml
# Where you pushed the image:
# images: [{name: gpugate, newName: registry.example.com/gpugate}]
