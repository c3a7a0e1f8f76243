# A conflict: an observer never deletes.
apiVersion: example.com/v1
kind: Template
metadata:
  name: audit
  namespace: team-a
  annotations:
    coder.com/reconcile-policy: observe
    coder.com/deletion-policy: delete
spec:
  organization: acme
