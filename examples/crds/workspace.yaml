# A small kind for a Coder workspace.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: workspaces.example.com
spec:
  group: example.com
  names: {kind: Workspace, plural: workspaces}
  scope: Namespaced
  versions:
    - name: v1
      served: true
      storage: true
      subresources: {status: {}}
      additionalPrinterColumns:
        - {name: Deletion, type: string, jsonPath: .metadata.annotations.coder\.com/deletion-policy}
        - {name: Sources, type: string, jsonPath: .metadata.annotations.coder\.com/policy-source}
        - {name: ID, type: string, jsonPath: .status.id}
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec:
              type: object
              properties:
                name: {type: string}
                organization: {type: string}
                owner: {type: string}
            status:
              type: object
              properties:
                id: {type: string}
                createAttemptTime: {type: string}
