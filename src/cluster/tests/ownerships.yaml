# Records as versions 0.2.0 and 0.3.0 stored them, which between them have every field of those formats.
- apiVersion: lifecycle.coder.com/v1alpha1
  kind: CoderOwnership
  metadata: {name: prod.provisioner-key.5a1f0c1e-0000-4000-8000-000000000002}
  spec:
    target: {deployment: prod, type: provisioner-key, id: 5a1f0c1e-0000-4000-8000-000000000002, name: leaked, organization: acme}
    holder: {group: coder.com, kind: CoderProvisioner, namespace: team-a, name: leaked, uid: uid-2}
    origin: Created
    requestedBy: controller
  status:
    conditions:
      - {type: Bound, status: "False", reason: Released, lastTransitionTime: "2026-01-01T00:00:00Z"}
    left: Leaked
    leakedSince: "2026-01-01T00:01:00Z"
    missingSince: "2026-01-01T00:02:00Z"
- apiVersion: lifecycle.coder.com/v1alpha1
  kind: CoderOwnership
  metadata: {name: prod.provisioner-key.5a1f0c1e-0000-4000-8000-000000000003}
  spec:
    target:
      deployment: prod
      deploymentID: 7c0de000-0000-4000-8000-000000000000
      type: provisioner-key
      id: 5a1f0c1e-0000-4000-8000-000000000003
      name: kept
      organization: acme
    holder: {group: coder.com, kind: CoderProvisioner, namespace: team-a, name: kept, uid: uid-3}
    origin: Created
    requestedBy: controller
    lastHolder:
      object: '{"metadata":{"name":"kept","namespace":"team-a","generation":1,"annotations":{}},"status":{"provisionerKeyName":"kept"}}'
      namespaceUID: uid-of-namespace
      secretUID: uid-of-secret
  status:
    conditions:
      - {type: Bound, status: "False", reason: Released, lastTransitionTime: "2026-01-01T00:00:00Z"}
    left: Retained
    keptSecret: {namespace: team-a, name: kept-provisioner-key, uid: uid-of-secret, controlPlaneConsent: a new port}
    deleted: {by: editor, at: "2026-01-01T00:00:00Z"}
