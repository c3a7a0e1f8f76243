# This ID is that of the key "by-hand", which is not the name that the object declares.
apiVersion: coder.com/v1alpha1
kind: CoderProvisioner
metadata:
  name: nightly
  namespace: team-a
  annotations:
    coder.com/adopt: 0b7e3f52-6c1d-4a89-9f35-2d8c41e7a001
spec:
  controlPlaneRef: {name: coder}
  organizationName: acme
