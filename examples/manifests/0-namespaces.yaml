# Whatever is created in team-a is retained, unless it says otherwise.
apiVersion: v1
kind: Namespace
metadata:
  name: team-a
  annotations:
    coder.com/deletion-policy: retain
---
apiVersion: v1
kind: Namespace
metadata:
  name: team-b
