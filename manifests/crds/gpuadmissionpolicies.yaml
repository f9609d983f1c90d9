# Generated from the Rust types by `cargo xtask generate`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    argocd.argoproj.io/sync-options: Delete=false
    helm.sh/resource-policy: keep
  name: gpuadmissionpolicies.gpugate.dev
spec:
  group: gpugate.dev
  names:
    categories:
    - gpugate
    kind: GPUAdmissionPolicy
    plural: gpuadmissionpolicies
    shortNames:
    - gpupolicy
    singular: gpuadmissionpolicy
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.mode
      name: Mode
      type: string
    - jsonPath: .spec.version
      name: Version
      type: string
    - jsonPath: .spec.priority
      name: Priority
      type: integer
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: "Rules for workloads that ask for GPUs: who pays, which images and hardware, which queue, and how much."
        properties:
          spec:
            description: The rules. Only `version` is required; a rule that is absent or empty is off.
            properties:
              allowedFlavors:
                description: The Kueue ResourceFlavors that may supply accelerators.
                items:
                  type: string
                type: array
              allowedGPUModels:
                description: >-
                  The accelerator models that may be used, as node labels such as
                  nvidia.com/gpu.product name them. Case does not matter.
                items:
                  type: string
                type: array
              allowedImageRegistries:
                description: "Where images may come from: a host, or a host and whole path segments, as in ghcr.io/acme."
                items:
                  type: string
                type: array
              allowedPriorityClasses:
                description: >-
                  The priority classes that a workload may name, in Kueue's label or in a pod's
                  priorityClassName. Naming none is always allowed. Only a class that is listed can
                  make work best-effort or lower its price.
                items:
                  type: string
                type: array
              defaultGPUHourPrice:
                description: "The price of a GPU-hour on a flavor that has no gpugate.dev/gpu-hour-price annotation, as a decimal in quotes: \"2.50\"."
                pattern: ^[0-9]{1,12}(\.[0-9]{1,6})?$
                type: string
              gpuHourPriceMicros:
                description: defaultGPUHourPrice in millionths, as gpu-admission-kueue writes it.
                minimum: 0
                type: integer
              helpURL:
                description: A URL that is shown at the end of every refusal.
                type: string
              holdOnQuotaExhausted:
                default: true
                description: Whether work that is over a cap waits for room. If false, the work is rejected.
                type: boolean
              labelValues:
                additionalProperties:
                  maxProperties: 1
                  minProperties: 1
                  properties:
                    oneOf:
                      description: The values that are allowed.
                      items:
                        type: string
                      minItems: 1
                      type: array
                    pattern:
                      description: A regular expression that the whole value must match.
                      maxLength: 1024
                      type: string
                  type: object
                description: What a label's value may be, where the label is present.
                type: object
              match:
                default:
                  workloads: Accelerated
                description: >-
                  Which workloads the policy applies to. A workload must satisfy every policy
                  that applies.
                properties:
                  kinds:
                    description: >-
                      The kinds that the policy is for, such as Pod or StatefulSet. Job also matches
                      a CronJob, and RayJob a RayCronJob. An absent or empty list matches every kind.
                    items:
                      type: string
                    type: array
                  namespaceSelector:
                    description: >-
                      A label selector on Namespaces. An absent or empty selector matches every
                      Namespace.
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
                  selector:
                    description: "A label selector on the workload's labels: those on the object, or with one value on every pod template. Tenants write their own labels, so this is no security boundary."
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
                  workloads:
                    default: Accelerated
                    description: >-
                      Accelerated matches only workloads that ask for an accelerator, or might. All
                      also matches workloads without accelerators.
                    enum:
                    - Accelerated
                    - All
                    type: string
                type: object
              maxBudgetUSDMicros:
                description: maxCostPerWorkload in millionths, as gpu-admission-kueue writes it.
                minimum: 0
                type: integer
              maxCostPerWorkload:
                description: "The maximum cost of one job, as a decimal in quotes: \"5000.00\"."
                pattern: ^[0-9]{1,12}(\.[0-9]{1,6})?$
                type: string
              maxGPUHoursPerWorkload:
                description: "The maximum GPU-hours for one job: its GPUs times its run time."
                minimum: 0
                type: number
              maxGPUsPerWorkload:
                description: "The maximum number of GPUs in one Kueue Workload: one job, or one group of a LeaderWorkerSet."
                minimum: 0
                type: integer
              mode:
                default: Enforce
                description: >-
                  Enforce mutates, refuses and holds. Warn tells the submitter what Enforce would
                  refuse. Audit only records what Enforce would refuse.
                enum:
                - Enforce
                - Warn
                - Audit
                type: string
              namespaceGPUQuota:
                additionalProperties:
                  minimum: 0
                  type: integer
                description: >-
                  The maximum GPUs that each namespace may use at once. "*" applies to each
                  namespace that is not listed. Without "*", workloads in those namespaces are refused.
                type: object
              preemptWithinCaps:
                description: >-
                  Whether work that only this policy's caps hold may stop lower-priority jobs of
                  its own team or namespace. They are held, and start again from the beginning.
                type: boolean
              priority:
                default: 0
                description: >-
                  Where several policies give a queue, a price, a default run time or a team key,
                  the highest priority wins. Among equal priorities, the name that sorts first
                  wins.
                format: int32
                type: integer
              queue:
                description: Which LocalQueue a workload goes to, and whether it must have one.
                properties:
                  default:
                    description: The queue for a workload that names no queue and matches no rule.
                    type: string
                  override:
                    description: Whether to replace a queue that the submitter named.
                    type: boolean
                  required:
                    description: >-
                      Whether to refuse work that has no queue, or whose queue does not exist or does
                      not carry gpugate's AdmissionCheck. If false, these are warnings. Defaults to
                      true where a cap or an enforced budget applies.
                    type: boolean
                  rules:
                    description: The first rule whose conditions all hold gives the queue.
                    items:
                      properties:
                        kinds:
                          description: The kinds that the rule is for, such as Job or LeaderWorkerSet.
                          items:
                            type: string
                          type: array
                        labels:
                          additionalProperties:
                            type: string
                          description: Labels that the workload must have, with these values.
                          type: object
                        minGPUs:
                          description: The minimum number of GPUs in one Kueue Workload for the rule to match.
                          minimum: 0
                          type: integer
                        queue:
                          description: The LocalQueue to use.
                          type: string
                      required:
                      - queue
                      type: object
                    type: array
                type: object
              requireImageDigest:
                description: Whether every image must be pinned by digest.
                type: boolean
              requiredLabels:
                description: >-
                  Labels that a workload must have, on the object or with one value on every pod
                  template. If the workload's Namespace has the label, that value is filled in and
                  no other is accepted.
                items:
                  type: string
                type: array
              runTime:
                description: >-
                  How long jobs may run. Services have no run time, unless runTime.services is
                  true.
                properties:
                  default:
                    description: The run time of a job that does not state one, such as 90m, 24h or 7d.
                    pattern: ^([0-9]+(\.[0-9]+)?[dhms])+$
                    type: string
                  enforce:
                    description: >-
                      Whether to write the run time into Kueue's label, so that Kueue stops the job
                      when the time is up.
                    type: boolean
                  max:
                    description: The longest run time that a job may state.
                    pattern: ^([0-9]+(\.[0-9]+)?[dhms])+$
                    type: string
                  services:
                    description: >-
                      Whether services such as notebooks get a run time too, and are held to this
                      policy's ceilings on hours and cost.
                    type: boolean
                type: object
              steerFlavors:
                default: true
                description: >-
                  Whether to add node affinity that keeps a new workload off the flavors it may
                  not use.
                type: boolean
              teamGPUQuota:
                additionalProperties:
                  minimum: 0
                  type: integer
                description: >-
                  The maximum GPUs that each team may use at once, over the namespaces that this
                  policy matches. "*" applies to each team that is not listed. Teams that are not
                  named in any Namespace label, quota map or oneOf share a single "*" allowance.
                type: object
              teamLabelKey:
                default: team
                description: >-
                  The label that names a workload's team. If the workload's Namespace has the
                  label, that value is filled in and no other is accepted.
                type: string
              userGPUQuota:
                additionalProperties:
                  minimum: 0
                  type: integer
                description: >-
                  The maximum GPUs that each submitter may use at once, over the namespaces that
                  this policy matches. "*" applies to each person who is not listed, but not to
                  service accounts.
                type: object
              validations:
                description: "House rules: conditions in CEL that a workload of any kind must meet. They can read workload, flavor, object, namespaceObject, request.userInfo and variables."
                items:
                  properties:
                    expression:
                      description: >-
                        A CEL expression that must be true. One that reads flavor is tried on each
                        flavor of the workload's queue, and steers the workload to those on which it is true.
                      maxLength: 4096
                      type: string
                    fix:
                      description: What the submitter should change.
                      maxLength: 500
                      type: string
                    message:
                      description: What the submitter is told if the expression is false.
                      maxLength: 500
                      type: string
                    messageExpression:
                      description: >-
                        A CEL expression that gives the message. If it fails or gives no text, message
                        is used.
                      maxLength: 4096
                      type: string
                    name:
                      description: The rule's name, such as cpu-per-gpu. Findings, metrics and exceptions use it.
                      type: string
                  required:
                  - name
                  - expression
                  type: object
                maxItems: 100
                type: array
              variables:
                description: >-
                  Named CEL expressions, which house rules and later variables read as
                  variables.NAME. Each is evaluated only where it is read.
                items:
                  properties:
                    expression:
                      description: A CEL expression. It can read the variables before it.
                      maxLength: 4096
                      type: string
                    name:
                      description: Letters, digits and _.
                      type: string
                  required:
                  - name
                  - expression
                  type: object
                maxItems: 100
                type: array
              version:
                description: Free text that names this revision. It is copied into evidence.
                minLength: 1
                type: string
            required:
            - version
            type: object
            x-kubernetes-validations:
            - message: set maxCostPerWorkload or maxBudgetUSDMicros, not both
              rule: "!(has(self.maxCostPerWorkload) && has(self.maxBudgetUSDMicros))"
            - message: set defaultGPUHourPrice or gpuHourPriceMicros, not both
              rule: "!(has(self.defaultGPUHourPrice) && has(self.gpuHourPriceMicros))"
          status:
            description: Whether the policy is valid, and whether it can be enforced in full.
            properties:
              conditions:
                description: Ready is False while the policy is invalid. Its message names the errors.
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
              warnings:
                description: >-
                  The parts of the cluster's configuration that keep the policy from being
                  enforced in full.
                items:
                  type: string
                type: array
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources:
      status: {}
