# Generated from the Rust types by `cargo xtask generate`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    argocd.argoproj.io/sync-options: Delete=false
    helm.sh/resource-policy: keep
  name: gpubudgets.gpugate.dev
spec:
  group: gpugate.dev
  names:
    categories:
    - gpugate
    kind: GPUBudget
    plural: gpubudgets
    shortNames:
    - gpub
    singular: gpubudget
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.period
      name: Period
      type: string
    - jsonPath: .status.summary.limit
      name: Limit
      type: string
    - jsonPath: .status.summary.spent
      name: Spent
      type: string
    - jsonPath: .status.summary.reserved
      name: Reserved
      type: string
    - jsonPath: .status.summary.remaining
      name: Remaining
      type: string
    - jsonPath: .status.periodEnd
      name: Resets
      type: string
    - jsonPath: .status.held
      name: Held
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
        description: A limit on the GPU-hours or the money that some work may use in each period.
        properties:
          spec:
            description: A limit on GPU usage for each period. Set gpuHours, cost or both.
            properties:
              carryOverPercent:
                description: >-
                  How much of the previous period's unused base limit is added to this period, at
                  most, as a percentage of the base limit.
                maximum: 100
                minimum: 0
                type: integer
              cost:
                description: "Money for each period, as a decimal in quotes: \"12000.00\"."
                pattern: ^[0-9]{1,12}(\.[0-9]{1,6})?$
                type: string
              end:
                description: "When the budget ends: 2028-01-01, or 2028-01-01T08:00:00Z. It has nothing from then on, so work in its scope must end before that. Delete the budget to lift it."
                type: string
              gpuHours:
                description: GPU-hours for each period.
                minimum: 0
                type: number
              grants:
                description: >-
                  Extra amounts. Each is spent once, before the base limit, from when it is added
                  until it expires.
                items:
                  properties:
                    cost:
                      description: Extra money, if the budget sets cost.
                      pattern: ^[0-9]{1,12}(\.[0-9]{1,6})?$
                      type: string
                    expires:
                      description: "When the unspent part expires: 2027-01-04T08:00:00Z, or a date in the budget's zone."
                      type: string
                    gpuHours:
                      description: Extra GPU-hours, if the budget sets gpuHours.
                      minimum: 0
                      type: number
                    name:
                      description: A name that is unique among the budget's grants.
                      maxLength: 63
                      minLength: 1
                      type: string
                    reason:
                      description: Why the grant was given.
                      type: string
                  required:
                  - name
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
              onExhausted:
                default: Hold
                description: >-
                  What becomes of work that does not fit. Hold makes it wait, Deny rejects it,
                  and Warn lets it run. Stop works like Hold, and also stops running work once the
                  budget is spent.
                enum:
                - Hold
                - Deny
                - Warn
                - Stop
                type: string
              period:
                default: Monthly
                description: >-
                  How often the limit resets. Weeks begin on Monday. Once never resets, and needs
                  start.
                enum:
                - Daily
                - Weekly
                - Monthly
                - Quarterly
                - Yearly
                - Once
                type: string
              scope:
                default: {}
                description: >-
                  Whose usage is charged. Usage must match every field that is set. An empty
                  scope charges everyone.
                properties:
                  flavors:
                    description: Charges only GPUs of these ResourceFlavors.
                    items:
                      type: string
                    type: array
                  labels:
                    additionalProperties:
                      type: string
                    description: >-
                      Charges only workloads that have these labels with these values. Only labels
                      that a policy requires are recorded.
                    type: object
                  namespaces:
                    description: Charges only workloads in these namespaces.
                    items:
                      type: string
                    type: array
                  team:
                    description: The value of the team label.
                    type: string
                  users:
                    description: Charges only what these users submit. They share the limit.
                    items:
                      type: string
                    type: array
                type: object
              start:
                description: "When a Once budget begins: 2027-01-04, or 2027-01-04T08:00:00Z."
                type: string
              timeZone:
                default: UTC
                description: The zone whose midnights end the periods, such as Europe/Berlin.
                type: string
              warnAtPercent:
                default:
                - 80
                - 100
                description: The percentages of the limit, spent or reserved, at which to warn.
                items:
                  maximum: 1000
                  minimum: 1
                  type: integer
                type: array
              yearStartsIn:
                description: >-
                  The number of the month in which a Yearly budget resets, and from which a
                  Quarterly one counts. Without it, January.
                maximum: 12
                minimum: 1
                type: integer
            type: object
            x-kubernetes-validations:
            - message: set gpuHours, cost or both
              rule: has(self.gpuHours) || has(self.cost)
            - fieldPath: .start
              message: is required with period Once, and not allowed with other periods
              rule: (self.period == 'Once') == has(self.start)
            - fieldPath: .yearStartsIn
              message: is allowed only with period Quarterly or Yearly
              rule: "!has(self.yearStartsIn) || self.period in ['Quarterly', 'Yearly']"
          status:
            description: The budget's balance. While work runs, the figures are up to a minute old.
            properties:
              conditions:
                description: >-
                  Ready is False while the budget cannot be enforced as written. Exhausted is
                  True while nothing is left, or work waits for it.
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
                description: This period's money.
                properties:
                  limit:
                    description: The base limit, with what was carried over and granted.
                    type: string
                  remaining:
                    description: What is left for new work.
                    type: string
                  reserved:
                    description: What admitted work may still use in this period.
                    type: string
                  spent:
                    description: What has been used so far.
                    type: string
                required:
                - limit
                - spent
                - reserved
                - remaining
                type: object
              endsAt:
                description: When the budget ends.
                type: string
              gpuHours:
                description: This period's GPU-hours.
                properties:
                  limit:
                    description: The base limit, with what was carried over and granted.
                    type: string
                  remaining:
                    description: What is left for new work.
                    type: string
                  reserved:
                    description: What admitted work may still use in this period.
                    type: string
                  spent:
                    description: What has been used so far.
                    type: string
                required:
                - limit
                - spent
                - reserved
                - remaining
                type: object
              held:
                default: 0
                description: How many Workloads wait for this budget.
                minimum: 0
                type: integer
              periodEnd:
                description: >-
                  When the budget resets. Absent for period Once, and in the last period before
                  its end.
                type: string
              periodStart:
                description: When this period began.
                type: string
              projectedExhaustion:
                description: >-
                  When the limit would be spent at this period's average rate, if that is before
                  the budget resets.
                type: string
              summary:
                description: The figures with their units, for `kubectl get`.
                properties:
                  limit:
                    description: The base limit, with what was carried over and granted.
                    type: string
                  remaining:
                    description: What is left for new work.
                    type: string
                  reserved:
                    description: What admitted work may still use in this period.
                    type: string
                  spent:
                    description: What has been used so far.
                    type: string
                required:
                - limit
                - spent
                - reserved
                - remaining
                type: object
              thresholdReached:
                description: >-
                  The highest value of warnAtPercent that the spent and reserved amounts together
                  have reached.
                minimum: 0
                type: integer
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources:
      status: {}
