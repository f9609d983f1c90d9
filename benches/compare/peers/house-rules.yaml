# Three house rules, which the part `house` adds to policy.yaml.
spec:
  variables:
    - {name: gpuSets, expression: "workload.podSets.filter(p, p.gpus > 0.0)"}
  validations:
    - name: cpu-per-gpu
      expression: variables.gpuSets.all(p, p.cpu <= 12.0 * p.gpus)
      message: A pod may have 12 CPUs for each GPU.
    - name: no-latest-tag
      expression: workload.podSets.all(p, p.images.all(image, image.matches(':[^/]+$') && !image.endsWith(':latest')))
      message: An image needs a fixed tag.
    - name: no-visible-devices
      expression: >-
        workload.podSets.all(p, p.template.spec.containers.all(c,
          c.?env.orValue([]).all(e, e.name != 'NVIDIA_VISIBLE_DEVICES')))
      message: NVIDIA_VISIBLE_DEVICES may not be set.
