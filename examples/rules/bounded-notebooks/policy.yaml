# A notebook ends after 8 hours, or after up to 12 if its owner asks. Change the selector to the label that your
# notebooks have: JupyterHub's is component: singleuser-server, and Kubeflow's have the key notebook-name.
apiVersion: gpugate.dev/v1alpha1
kind: GPUAdmissionPolicy
metadata:
  name: bounded-notebooks
spec:
  version: "1"
  match:
    namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: research}}
    selector: {matchLabels: {app: notebook}}
    kinds: [Pod, StatefulSet]
  # Only queued work is stopped.
  queue: {required: true}
  runTime: {default: 8h, max: 12h, enforce: true, services: true}
  validations:
    - name: small-notebooks
      expression: workload.gpus <= 2.0
      message: A notebook may have 2 GPUs.
      fix: Submit larger work as a job.
