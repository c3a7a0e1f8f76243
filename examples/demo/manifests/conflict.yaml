# A conflict: an observer never deletes.
apiVersion: coder.com/v1alpha1
kind: CoderProvisioner
metadata:
  name: ci
  namespace: team-a
  annotations:
    coder.com/reconcile-policy: observe
    coder.com/deletion-policy: delete
spec:
  controlPlaneRef: {name: coder}
  organizationName: acme
