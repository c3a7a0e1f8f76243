# It has no annotations, so it gets its Namespace's default.
apiVersion: coder.com/v1alpha1
kind: CoderProvisioner
metadata:
  name: ci
  namespace: team-a
spec:
  controlPlaneRef: {name: coder}
  organizationName: acme
