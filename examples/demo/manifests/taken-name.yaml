# Somebody has made the key "by-hand" in Coder. The controller would replace it.
apiVersion: coder.com/v1alpha1
kind: CoderProvisioner
metadata:
  name: by-hand
  namespace: team-a
spec:
  controlPlaneRef: {name: coder}
  organizationName: acme
