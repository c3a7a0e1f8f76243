# This ID is acme's, but it is the template "java".
apiVersion: example.com/v1
kind: Template
metadata:
  name: golang
  namespace: team-a
  annotations:
    coder.com/adopt: 0b7e3f52-6c1d-4a89-9f35-2d8c41e7a003
spec:
  organization: acme
