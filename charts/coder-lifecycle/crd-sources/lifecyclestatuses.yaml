# Generated from src/cluster/crds.rs by `make crds`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: lifecyclestatuses.lifecycle.coder.com
spec:
  group: lifecycle.coder.com
  names:
    kind: LifecycleStatus
    plural: lifecyclestatuses
    singular: lifecyclestatus
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.defaults.deletionPolicy.value
      name: Deletion
      type: string
    - jsonPath: .status.defaults.reconcilePolicy.value
      name: Reconcile
      type: string
    - jsonPath: .status.objects.total
      name: Objects
      type: integer
    - jsonPath: .status.objects.retain
      name: Retained
      type: integer
    - jsonPath: .status.objects.observe
      name: Observing
      type: integer
    - jsonPath: .status.findingCount
      name: Findings
      type: integer
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: What the lifecycle rules mean for one namespace. Only the webhook writes it.
        properties:
          spec:
            description: "Empty: nothing here is an input."
            type: object
          status:
            nullable: true
            properties:
              aggregatedAPIPinned:
                description: >-
                  Whether coder-k8s's aggregated API, when it last answered, served this
                  namespace without a control plane in it.
                type: boolean
              config:
                default: ""
                description: >-
                  The part of the configuration that applies here, in JSON. The command line
                  reads it for users who may not read the whole.
                type: string
              defaults:
                additionalProperties:
                  properties:
                    source:
                      default: ""
                      type: string
                    value:
                      default: ""
                      type: string
                  type: object
                default: {}
                description: "What a new object gets if neither it nor an owner says anything: deletionPolicy and reconcilePolicy."
                type: object
              findingCount:
                default: 0
                format: int64
                type: integer
              findings:
                default: []
                description: The first 100 audit findings.
                items:
                  properties:
                    code:
                      default: ""
                      type: string
                    kind:
                      default: ""
                      type: string
                    message:
                      default: ""
                      type: string
                    name:
                      default: ""
                      type: string
                  type: object
                type: array
              locks:
                default: []
                description: The policies that no object may lower.
                items:
                  type: string
                type: array
              mode:
                default: ""
                description: "The mode that is in force here: enforce or warn."
                type: string
              objects:
                additionalProperties:
                  format: int64
                  type: integer
                default: {}
                description: "How many governed objects there are: total, delete, retain, manage and observe."
                type: object
              retained:
                default: []
                description: The first 500 retained targets that an object of this namespace has let go of.
                items:
                  properties:
                    deletedBy:
                      nullable: true
                      type: string
                    lastHolder:
                      description: The Kubernetes object.
                      properties:
                        group:
                          type: string
                        kind:
                          type: string
                        name:
                          type: string
                        namespace:
                          type: string
                        uid:
                          type: string
                      required:
                      - group
                      - kind
                      - name
                      - namespace
                      - uid
                      type: object
                    since:
                      description: When that object let go of it.
                      nullable: true
                      type: string
                    target:
                      description: The Coder object.
                      properties:
                        deployment:
                          description: A configured deployment's name, or NAME.NAMESPACE of a control plane.
                          type: string
                        deploymentID:
                          description: >-
                            The ID of the Coder database that had it. Only that one can say that it has
                            gone.
                          nullable: true
                          type: string
                        id:
                          type: string
                        name:
                          description: Its name when the ownership was taken.
                          type: string
                        organization:
                          description: "Its organization: the UUID if Coder was asked, else as the holder declared it."
                          nullable: true
                          type: string
                        type:
                          enum:
                          - template
                          - workspace
                          - group
                          - provisioner-key
                          - workspace-proxy
                          - ai-provider
                          - mcp-server
                          type: string
                      required:
                      - deployment
                      - id
                      - name
                      - type
                      type: object
                  required:
                  - lastHolder
                  - target
                  type: object
                type: array
              retainedCount:
                default: 0
                format: int64
                type: integer
              tenants:
                default: []
                description: The tenant entries that cover this namespace.
                items:
                  properties:
                    controlPlane:
                      nullable: true
                      type: string
                    deployment:
                      description: Absent means the Coder of the control plane that each object names.
                      nullable: true
                      type: string
                    deploymentWide:
                      default: false
                      type: boolean
                    organizations:
                      description: Absent means all.
                      items:
                        type: string
                      nullable: true
                      type: array
                    owners:
                      description: Whose workspaces. Absent means anybody's.
                      items:
                        type: string
                      nullable: true
                      type: array
                  type: object
                type: array
            type: object
        required:
        - spec
        title: LifecycleStatus
        type: object
    served: true
    storage: true
