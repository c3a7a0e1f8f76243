# This adopts a proxy from the Coder of another namespace.
apiVersion: coder.com/v1alpha1
kind: CoderWorkspaceProxy
metadata:
  name: sydney
  namespace: team-a
  annotations:
    coder.com/adopt: 0b7e3f52-6c1d-4a89-9f35-2d8c41e7a002
spec:
  bootstrap:
    coderURL: http://coder.team-b.svc.cluster.local
    credentialsSecretRef: {name: coder-operator-token}
