# Generated from the Rust types by `cargo xtask generate`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    argocd.argoproj.io/sync-options: Delete=false
    helm.sh/resource-policy: keep
  name: gpuadjustments.gpugate.dev
spec:
  group: gpugate.dev
  names:
    categories:
    - gpugate
    kind: GPUAdjustment
    plural: gpuadjustments
    shortNames:
    - gpuadj
    singular: gpuadjustment
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[?(@.type=="Applied")].reason
      name: State
      type: string
    - jsonPath: .status.amount
      name: Amount
      type: string
    - jsonPath: .status.author
      name: Author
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
        description: >-
          A refund, a corrected price or a charge. Each name is applied once, as signed
          evidence.
        properties:
          spec:
            description: "One correction: a refund, a reprice or a charge. It cannot be changed."
            properties:
              charge:
                description: Adds an amount that gpugate has not metered, such as an opening balance.
                properties:
                  at:
                    description: "The time at which budgets and reports take the charge: 2026-07-01T00:00:00Z, or a date in UTC."
                    type: string
                  cost:
                    description: Money, as a decimal in quotes. It may be negative.
                    pattern: ^-?[0-9]{1,12}(\.[0-9]{1,6})?$
                    type: string
                  flavor:
                    description: The ResourceFlavor, for a budget that charges only some.
                    type: string
                  gpuHours:
                    description: GPU-hours, with up to three decimals. It may be negative.
                    type: number
                  labels:
                    additionalProperties:
                      type: string
                    default: {}
                    description: The billing labels, such as a cost center.
                    type: object
                  namespace:
                    description: The namespace that pays.
                    type: string
                  team:
                    description: The team that pays. Set at least one of team, namespace, user and labels.
                    type: string
                  user:
                    description: The user who pays.
                    type: string
                required:
                - at
                type: object
              reason:
                description: Why the correction is made. It is kept in the journal, and shown in reports.
                maxLength: 1000
                minLength: 1
                type: string
              refund:
                description: Gives back the GPU-hours and the cost of one job.
                properties:
                  from:
                    description: "Only use from this time on: 2026-12-01T08:00:00Z, or a date in UTC."
                    type: string
                  namespace:
                    description: The job's namespace.
                    type: string
                  percent:
                    default: 100
                    description: >-
                      The share to give back, with up to two decimals. Refunds of the same use stop
                      at 100 in all.
                    maximum: 100
                    minimum: 0.01
                    type: number
                  to:
                    description: Only use before this time. Use after the refund is applied is never part of it.
                    type: string
                  workload:
                    description: "The job, as `gpugate usage --by workload` names it after the namespace: Job/train."
                    type: string
                required:
                - namespace
                - workload
                type: object
              reprice:
                description: Charges past use of one flavor at another price.
                properties:
                  flavor:
                    description: The name of the ResourceFlavor.
                    type: string
                  from:
                    description: "The start of the use to reprice: 2026-12-01T00:00:00Z, or a date in UTC."
                    type: string
                  price:
                    description: >-
                      The right price of one GPU-hour, as a decimal in quotes. A class's price factor
                      applies to it.
                    pattern: ^[0-9]{1,12}(\.[0-9]{1,6})?$
                    type: string
                  to:
                    description: >-
                      The end of that use. Without it, all use up to now, and work that runs now goes
                      on at this price.
                    type: string
                required:
                - flavor
                - price
                - from
                type: object
            required:
            - reason
            type: object
            x-kubernetes-validations:
            - message: set exactly one of refund, reprice and charge
              rule: "[has(self.refund), has(self.reprice), has(self.charge)].exists_one(it, it)"
            - message: an adjustment cannot be changed; create another
              rule: self == oldSelf
          status:
            description: Whether the adjustment has been applied, and for what amount.
            properties:
              amount:
                description: Both amounts, rounded and with their units, for `kubectl get`.
                type: string
              appliedAt:
                description: When it went into the journal.
                type: string
              author:
                description: Who created it.
                type: string
              conditions:
                description: "Applied is True once the adjustment is in the journal. If it is False, nothing has changed and nothing will: delete the adjustment, and create a corrected one."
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
              cost:
                description: The money that it adds. A refund's is negative.
                type: string
              gpuHours:
                description: The GPU-hours that it adds. A refund's are negative.
                type: string
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources:
      status: {}
