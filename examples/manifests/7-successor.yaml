# Another object for the template "python". `coder-lifecycle adopt` finds the line that it lacks.
apiVersion: example.com/v1
kind: Template
metadata:
  name: python-v2
  namespace: team-a
spec:
  name: python
  organization: acme
