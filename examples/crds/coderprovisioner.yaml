# A stand-in for coder-k8s's CRD, which takes any fields. Don't install it beside the real one.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: coderprovisioners.coder.com
spec:
  group: coder.com
  names: {kind: CoderProvisioner, plural: coderprovisioners}
  scope: Namespaced
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources: {status: {}}
      additionalPrinterColumns:
        - {name: Deletion, type: string, jsonPath: .metadata.annotations.coder\.com/deletion-policy}
        - {name: Sources, type: string, jsonPath: .metadata.annotations.coder\.com/policy-source}
        - {name: ID, type: string, jsonPath: .status.provisionerKeyID}
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec:
              type: object
              x-kubernetes-preserve-unknown-fields: true
              properties:
                organizationName: {type: string}
            status: {type: object, x-kubernetes-preserve-unknown-fields: true}
