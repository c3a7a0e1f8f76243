# A small kind for a Coder template. examples/controller is its controller.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: templates.example.com
spec:
  group: example.com
  names: {kind: Template, plural: templates}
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
                description: {type: string}
            status:
              type: object
              properties:
                id: {type: string}
                createAttemptTime: {type: string}
                phase: {type: string}
