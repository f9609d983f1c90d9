# Generated from the Rust types by `cargo xtask generate`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    argocd.argoproj.io/sync-options: Delete=false
    helm.sh/resource-policy: keep
  name: gpuallowances.gpugate.dev
spec:
  group: gpugate.dev
  names:
    categories:
    - gpugate
    kind: GPUAllowance
    plural: gpuallowances
    shortNames:
    - gpuallow
    singular: gpuallowance
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.team
      name: Team
      type: string
    - jsonPath: .status.summary.flavors
      name: Flavors
      type: string
    - jsonPath: .status.summary.gpus
      name: GPUs-In-Use
      type: string
    - jsonPath: .status.summary.remaining
      name: Remaining
      type: string
    - jsonPath: .status.summary.thisMonth
      name: This-Month
      type: string
    - jsonPath: .status.asOf
      name: Changed
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: >-
          What a namespace may use, at what price, and what it has left. gpugate writes
          it.
        properties:
          status:
            description: >-
              What this namespace may use, what it costs, and what is left. Amounts are
              decimals in quotes.
            properties:
              asOf:
                description: >-
                  When the figures were worked out. They are written again only when one has
                  changed, and at most once a minute.
                type: string
              budgets:
                description: The budgets that this namespace's work is charged to.
                items:
                  properties:
                    cost:
                      description: This period's money.
                      properties:
                        limit:
                          default: ""
                          description: The base limit, with what was carried over and granted.
                          type: string
                        remaining:
                          description: What is left for new work.
                          type: string
                        reserved:
                          description: What admitted work may still use in this period.
                          type: string
                        spent:
                          description: What all the work that it covers has used so far.
                          type: string
                      type: object
                    endsAt:
                      description: When it ends. It has nothing from then on.
                      type: string
                    flavors:
                      description: The only flavors that it charges for, if it names any.
                      items:
                        type: string
                      type: array
                    gpuHours:
                      description: This period's GPU-hours.
                      properties:
                        limit:
                          default: ""
                          description: The base limit, with what was carried over and granted.
                          type: string
                        remaining:
                          description: What is left for new work.
                          type: string
                        reserved:
                          description: What admitted work may still use in this period.
                          type: string
                        spent:
                          description: What all the work that it covers has used so far.
                          type: string
                      type: object
                    malformed:
                      description: Whether the budget cannot be applied as it is written. It then has no figures.
                      type: boolean
                    name:
                      default: ""
                      description: The GPUBudget's name.
                      type: string
                    onExhausted:
                      default: Hold
                      description: What becomes of work that does not fit.
                      enum:
                      - Hold
                      - Deny
                      - Warn
                      - Stop
                      type: string
                    period:
                      default: Monthly
                      description: How often it resets.
                      enum:
                      - Daily
                      - Weekly
                      - Monthly
                      - Quarterly
                      - Yearly
                      - Once
                      type: string
                    personal:
                      description: >-
                        Whether it charges only some users. It then shows its base limit, and nobody's
                        use.
                      type: boolean
                    resetsAt:
                      description: When it resets.
                      type: string
                  type: object
                type: array
              capacity:
                description: >-
                  How many GPUs of each flavor one job could start, with the default run time and
                  apart from any limit for a person. It is worked out about once a minute.
                items:
                  properties:
                    flavors:
                      description: One entry for each GPU flavor of the namespace's queues.
                      items:
                        properties:
                          atMost:
                            default: false
                            description: >-
                              Whether something applies that could not be counted, so that the true figure
                              may be lower.
                            type: boolean
                          boundBy:
                            description: What stops a larger job, in a few words.
                            type: string
                          detail:
                            description: The same in full, with its figures.
                            type: string
                          flavor:
                            description: The ResourceFlavor's name.
                            type: string
                          gpus:
                            description: >-
                              The GPUs of the largest job that would be admitted. It is 0 if the reason is
                              unknown.
                            type: number
                          notes:
                            description: What else a job has to do, or should expect.
                            items:
                              type: string
                            type: array
                          object:
                            description: The object that sets it.
                            properties:
                              kind:
                                description: The object's kind. A Cap is one entry of a policy's quota map.
                                enum:
                                - GPUAdmissionPolicy
                                - GPUPolicyException
                                - GPUBudget
                                - Cap
                                - LocalQueue
                                - ClusterQueue
                                - AdmissionCheck
                                - Cohort
                                - ResourceFlavor
                                - Decision
                                type: string
                              name:
                                description: Its name. A LocalQueue's is namespace/name, and a cap's is policy/scope/name.
                                type: string
                            required:
                            - kind
                            - name
                            type: object
                          queue:
                            description: The LocalQueue that such a job goes to.
                            type: string
                          reason:
                            description: What kind of thing that is.
                            enum:
                            - quota
                            - strict_order
                            - queue_stopped
                            - queue_inactive
                            - no_queue
                            - policy
                            - house_rule
                            - ceiling
                            - cap
                            - budget
                            - work_ahead
                            - gpugate_down
                            - unknown
                            type: string
                          runTime:
                            description: The run time that is assumed.
                            type: string
                        required:
                        - flavor
                        - gpus
                        - boundBy
                        - reason
                        - detail
                        type: object
                      type: array
                    team:
                      description: The team. Absent for jobs that have none.
                      type: string
                  type: object
                type: array
              caps:
                description: The limits on the GPUs in use at once.
                items:
                  properties:
                    inUse:
                      description: The GPUs in use. Absent for a user's cap.
                      type: string
                    limit:
                      default: ""
                      description: The GPUs that may be in use at once.
                      type: string
                    name:
                      default: ""
                      description: >-
                        Whose cap it is. * is each user, or the pool that teams with no cap of their
                        own share.
                      type: string
                    policy:
                      default: ""
                      description: The policy that sets it.
                      type: string
                    remaining:
                      description: The GPUs that it has room for. Absent for a user's cap.
                      type: string
                    scope:
                      default: ""
                      description: namespace, team or user.
                      type: string
                  type: object
                type: array
              ceilings:
                default: {}
                description: The most that one job may ask for.
                properties:
                  cost:
                    description: Money.
                    type: string
                  gpuHours:
                    description: GPU-hours.
                    type: string
                  gpus:
                    description: GPUs.
                    minimum: 0
                    type: integer
                  runTime:
                    description: Run time.
                    type: string
                type: object
              currency:
                default: ""
                description: The currency of every price and cost.
                type: string
              defaultRunTime:
                description: The run time of a job that states none.
                type: string
              disallowedFlavors:
                description: The flavors that those queues have and the policies forbid.
                items:
                  properties:
                    model:
                      description: Its GPU model, if that is known.
                      type: string
                    name:
                      default: ""
                      description: The ResourceFlavor's name.
                      type: string
                    nodeLabels:
                      additionalProperties:
                        type: string
                      default: {}
                      description: The nodeSelector that picks it.
                      type: object
                    price:
                      description: The price of one GPU-hour. Absent if it has none.
                      type: string
                    resources:
                      description: The resources under which a pod asks for it.
                      items:
                        type: string
                      type: array
                  type: object
                type: array
              flavors:
                description: The GPU flavors that those queues have and the policies allow.
                items:
                  properties:
                    model:
                      description: Its GPU model, if that is known.
                      type: string
                    name:
                      default: ""
                      description: The ResourceFlavor's name.
                      type: string
                    nodeLabels:
                      additionalProperties:
                        type: string
                      default: {}
                      description: The nodeSelector that picks it.
                      type: object
                    price:
                      description: The price of one GPU-hour. Absent if it has none.
                      type: string
                    resources:
                      description: The resources under which a pod asks for it.
                      items:
                        type: string
                      type: array
                  type: object
                type: array
              labels:
                additionalProperties:
                  type: string
                default: {}
                description: The billing labels that a job gets from the Namespace.
                type: object
              lastMonth:
                default:
                  cost: ""
                  gpuHours: ""
                  month: ""
                description: What it was charged in the month before.
                properties:
                  cost:
                    default: ""
                    description: Money.
                    type: string
                  gpuHours:
                    default: ""
                    description: GPU-hours.
                    type: string
                  month:
                    default: ""
                    description: The month, such as 2026-12.
                    type: string
                type: object
              priorityClasses:
                description: The priority classes that a job may name.
                items:
                  properties:
                    bestEffort:
                      description: >-
                        Whether its work is outside every cap and budget, and may be preempted at any
                        time.
                      type: boolean
                    kind:
                      default: ""
                      description: WorkloadPriorityClass, which a job names in Kueue's label, or PriorityClass.
                      type: string
                    name:
                      default: ""
                      description: The class's name.
                      type: string
                    priceFactor:
                      description: What the flavor's price is multiplied by. Absent if that cannot be read.
                      type: string
                  type: object
                type: array
              queues:
                description: The namespace's LocalQueues.
                items:
                  properties:
                    default:
                      description: Whether a job that names no queue goes here, unless a queue rule picks another.
                      type: boolean
                    disallowedFlavors:
                      description: Its other GPU flavors.
                      items:
                        type: string
                      type: array
                    flavors:
                      description: The allowed flavors that it can give.
                      items:
                        type: string
                      type: array
                    minGPUs:
                      description: >-
                        The size from which a queue rule sends a job here, if that is all that the rule
                        asks.
                      minimum: 0
                      type: integer
                    name:
                      default: ""
                      description: The LocalQueue's name.
                      type: string
                    problem:
                      description: Why it admits nothing, if that is so.
                      type: string
                  type: object
                type: array
              registries:
                description: The registries that images must come from. Absent if any is allowed.
                items:
                  type: string
                type: array
              requiredLabels:
                description: The labels that a job needs.
                items:
                  type: string
                type: array
              runs:
                description: Its latest 20 runs of those two months, newest first.
                items:
                  properties:
                    adjusted:
                      description: Whether a refund or a corrected price is in those amounts.
                      type: boolean
                    cost:
                      default: ""
                      description: The money that it is charged.
                      type: string
                    end:
                      description: When it ended. Absent while it runs.
                      type: string
                    flavors:
                      description: The flavors that it had.
                      items:
                        type: string
                      type: array
                    gpuHours:
                      default: ""
                      description: The GPU-hours that it is charged, with those of pods that lingered.
                      type: string
                    start:
                      default: "1970-01-01T00:00:00Z"
                      description: When it started.
                      type: string
                    workload:
                      default: ""
                      description: The job, as Kind/name.
                      type: string
                  type: object
                type: array
              summary:
                default:
                  flavors: ""
                  gpus: ""
                  remaining: ""
                  thisMonth: ""
                description: The main figures with their units, for `kubectl get`.
                properties:
                  flavors:
                    default: ""
                    description: The flavors with their prices.
                    type: string
                  gpus:
                    default: ""
                    description: The GPUs in use under the cap that has the least room.
                    type: string
                  remaining:
                    default: ""
                    description: What the budget with the smallest share left has left.
                    type: string
                  thisMonth:
                    default: ""
                    description: What has been charged in this month.
                    type: string
                type: object
              team:
                description: The team that the Namespace belongs to.
                type: string
              thisMonth:
                default:
                  cost: ""
                  gpuHours: ""
                  month: ""
                description: What this namespace has been charged in this month, in UTC, with adjustments.
                properties:
                  cost:
                    default: ""
                    description: Money.
                    type: string
                  gpuHours:
                    default: ""
                    description: GPU-hours.
                    type: string
                  month:
                    default: ""
                    description: The month, such as 2026-12.
                    type: string
                type: object
            type: object
        type: object
    served: true
    storage: true
