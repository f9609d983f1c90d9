# Generated from the Rust types by `cargo xtask generate`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    argocd.argoproj.io/sync-options: Delete=false
    helm.sh/resource-policy: keep
  name: gpupolicyexceptions.gpugate.dev
spec:
  group: gpugate.dev
  names:
    categories:
    - gpugate
    kind: GPUPolicyException
    plural: gpupolicyexceptions
    shortNames:
    - gpuexception
    singular: gpupolicyexception
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[?(@.type=="Active")].reason
      name: State
      type: string
    - jsonPath: .spec.expires
      name: Expires
      type: string
    - jsonPath: .spec.reason
      name: Reason
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: Waives some findings for some workloads, until it expires.
        properties:
          spec:
            description: What is waived, for whom, why, and until when.
            properties:
              codes:
                description: >-
                  The finding codes to waive. The codes for caps, budgets, cost, malformed
                  policies and undecidable workloads cannot be waived.
                items:
                  enum:
                  - missing_required_label
                  - invalid_label_value
                  - label_mismatch
                  - missing_team_label
                  - disallowed_image_registry
                  - missing_image_digest
                  - invalid_image
                  - disallowed_flavor
                  - disallowed_gpu_model
                  - missing_queue
                  - unknown_queue
                  - queue_not_gated
                  - not_queueable
                  - over_workload_gpus
                  - over_run_time
                  - over_gpu_hours
                  - disallowed_priority_class
                  - failed_validation
                  type: string
                minItems: 1
                type: array
              expires:
                description: >-
                  When the exception ends, such as 2027-01-04T08:00:00Z. Work that it allowed
                  keeps running.
                format: date-time
                type: string
              namespaces:
                description: The namespaces whose workloads the exception applies to.
                items:
                  type: string
                minItems: 1
                type: array
              reason:
                description: Why the exception was granted.
                minLength: 1
                type: string
              selector:
                description: >-
                  Limits the exception to workloads with these labels, on the object or on every
                  pod template.
                properties:
                  matchExpressions:
                    description: Requirements that must all hold.
                    items:
                      properties:
                        key:
                          description: The label's key.
                          type: string
                        operator:
                          description: How the label must relate to `values`.
                          enum:
                          - In
                          - NotIn
                          - Exists
                          - DoesNotExist
                          type: string
                        values:
                          description: Needed for In and NotIn; empty for Exists and DoesNotExist.
                          items:
                            type: string
                          type: array
                      required:
                      - key
                      - operator
                      type: object
                    type: array
                  matchLabels:
                    additionalProperties:
                      type: string
                    description: Labels that must have exactly these values.
                    type: object
                type: object
              values:
                description: >-
                  Waive only these registries, flavors, models, label keys, queues, priority
                  classes or house rules.
                items:
                  type: string
                type: array
            required:
            - namespaces
            - codes
            - reason
            - expires
            type: object
          status:
            description: Whether the exception is in force.
            properties:
              conditions:
                description: Active is False once the exception has expired, and while it is invalid.
                items:
                  properties:
                    lastTransitionTime:
                      description: When the status last changed.
                      format: date-time
                      type: string
                    message:
                      description: The cause, as a sentence.
                      type: string
                    observedGeneration:
                      default: 0
                      description: The generation of the object that this describes.
                      format: int64
                      type: integer
                    reason:
                      description: The cause, as one word.
                      type: string
                    status:
                      description: True or False.
                      type: string
                    type:
                      description: What the condition is about.
                      type: string
                  required:
                  - type
                  - status
                  - reason
                  - message
                  - lastTransitionTime
                  type: object
                type: array
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources:
      status: {}
