# Generated from src/cluster/crds.rs by `make crds`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: coderownerships.lifecycle.coder.com
spec:
  group: lifecycle.coder.com
  names:
    kind: CoderOwnership
    plural: coderownerships
    singular: coderownership
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.target.name
      name: Target
      type: string
    - jsonPath: .spec.holder.namespace
      name: Namespace
      type: string
    - jsonPath: .spec.holder.kind
      name: Kind
      type: string
    - jsonPath: .spec.holder.name
      name: Holder
      type: string
    - jsonPath: .spec.origin
      name: Origin
      type: string
    - jsonPath: .status.conditions[?(@.type=="Bound")].status
      name: Bound
      type: string
    - jsonPath: .status.conditions[?(@.type=="Verified")].status
      name: Verified
      type: string
    - jsonPath: .status.left
      name: Left
      type: string
    - jsonPath: .spec.requestedBy
      name: Requested by
      priority: 1
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: >-
          Proof that a Kubernetes object owns a Coder object. Only the webhook and its
          command line write it.
        properties:
          spec:
            description: Which Kubernetes object holds which Coder object.
            properties:
              holder:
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
              lastHolder:
                description: >-
                  What the holder had when it was last deleted, from which the same object can
                  resume the target.
                nullable: true
                properties:
                  namespaceUID:
                    type: string
                  object:
                    description: >-
                      Its status, its identity and replacedBy fields, a digest of its spec, and its
                      adopt and allow-loss annotations, as JSON.
                    type: string
                  secretUID:
                    nullable: true
                    type: string
                required:
                - namespaceUID
                - object
                type: object
              origin:
                description: Whether the holder adopted the target or its controller created it.
                enum:
                - Adopted
                - Created
                type: string
              requestedBy:
                description: >-
                  The user whose write took the ownership. Empty when the record was filled in
                  later.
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
            - holder
            - origin
            - requestedBy
            - target
            type: object
          status:
            nullable: true
            properties:
              claim:
                description: Present until the write that took the ownership is seen to have landed.
                nullable: true
                properties:
                  creating:
                    description: The write was a create, so it has landed as soon as the holder exists.
                    type: boolean
                  earlierUids:
                    description: >-
                      Creates of the same name that passed every check before this one. One of them
                      may be what is stored.
                    items:
                      type: string
                    type: array
                  previous:
                    description: The released record to put back if the write never lands.
                    nullable: true
                    properties:
                      holder:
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
                      lastHolder:
                        description: >-
                          What the holder had when it was last deleted, from which the same object can
                          resume the target.
                        nullable: true
                        properties:
                          namespaceUID:
                            type: string
                          object:
                            description: >-
                              Its status, its identity and replacedBy fields, a digest of its spec, and its
                              adopt and allow-loss annotations, as JSON.
                            type: string
                          secretUID:
                            nullable: true
                            type: string
                        required:
                        - namespaceUID
                        - object
                        type: object
                      origin:
                        description: Whether the holder adopted the target or its controller created it.
                        enum:
                        - Adopted
                        - Created
                        type: string
                      requestedBy:
                        description: >-
                          The user whose write took the ownership. Empty when the record was filled in
                          later.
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
                    - holder
                    - origin
                    - requestedBy
                    - target
                    type: object
                  takenAt:
                    type: string
                required:
                - creating
                - takenAt
                type: object
              conditions:
                default: []
                description: |-
                  Bound is absent until the holder is seen, then True, then False once it is deleted or detached.
                  Verified says whether the target is still there and inside the holder's tenant.
                items:
                  properties:
                    lastTransitionTime:
                      type: string
                    reason:
                      type: string
                    status:
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    type:
                      type: string
                  required:
                  - lastTransitionTime
                  - reason
                  - status
                  - type
                  type: object
                type: array
              deleted:
                description: The last DELETE of its holder that the webhook admitted.
                nullable: true
                properties:
                  at:
                    type: string
                  by:
                    type: string
                  left:
                    description: >-
                      What the holder's policy makes of the target once the holder has gone. An
                      absent value means Retained.
                    enum:
                    - Retained
                    - Leaked
                    - null
                    nullable: true
                    type: string
                required:
                - at
                - by
                type: object
              keptSecret:
                description: >-
                  The Secret with the target's credential, of which this ownership is an owner.
                  Deleting the ownership lets it go.
                nullable: true
                properties:
                  controlPlaneConsent:
                    description: >-
                      The allow-loss that the holder's control plane had under version 0.3.0. It is
                      never a new reason.
                    nullable: true
                    type: string
                  name:
                    type: string
                  namespace:
                    type: string
                  uid:
                    type: string
                required:
                - name
                - namespace
                - uid
                type: object
              leakedSince:
                description: When a leaked target was first found to be still in Coder.
                nullable: true
                type: string
              left:
                description: How the holder of a released ownership went. An absent value means Retained.
                enum:
                - Retained
                - Leaked
                - null
                nullable: true
                type: string
              missingSince:
                description: When the target was first found to be gone.
                nullable: true
                type: string
              purgingSince:
                description: >-
                  When `coder-lifecycle purge` began to delete the target. While it is present,
                  no object can have the target.
                nullable: true
                type: string
              wantedAt:
                description: >-
                  When a create was last admitted that takes the name of this leaked target,
                  which keeps `purge` away from it.
                nullable: true
                type: string
            type: object
        required:
        - spec
        title: CoderOwnership
        type: object
    served: true
    storage: true
