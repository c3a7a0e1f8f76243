# A typo. The controller would read it as "delete".
apiVersion: coder.com/v1alpha1
kind: CoderProvisioner
metadata:
  name: ci
  namespace: team-a
  annotations:
    coder.com/deletion-policy: Retain
spec:
  controlPlaneRef: {name: coder}
  organizationName: acme
