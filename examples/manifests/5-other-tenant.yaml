# This ID is a template of globex, which belongs to team-b.
apiVersion: example.com/v1
kind: Template
metadata:
  name: billing
  namespace: team-a
  annotations:
    coder.com/adopt: 0b7e3f52-6c1d-4a89-9f35-2d8c41e7a002
spec:
  organization: acme
