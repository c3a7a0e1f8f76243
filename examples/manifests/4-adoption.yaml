# A rightful adoption: acme's template "docker", by its ID.
apiVersion: example.com/v1
kind: Template
metadata:
  name: docker
  namespace: team-a
  annotations:
    coder.com/adopt: 0b7e3f52-6c1d-4a89-9f35-2d8c41e7a001
spec:
  organization: acme
