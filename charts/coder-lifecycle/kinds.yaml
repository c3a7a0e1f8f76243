# The built-in kinds: those of coder/coder-k8s. The binary and the chart's templates both read this file.
# Each entry is named after its CRD. A field is a JSON pointer, and every key but `kind` is optional.
#
# kind               The CRD's spec.names.kind.
# version            The API version that the fields describe. The API server converts requests in other versions to it.
#                    Without it, a CRD that has a conversion webhook can be written only in its stored version.
# type               template, workspace, group, provisioner-key, workspace-proxy, ai-provider or mcp-server. Without it the
#                    kind has policies, but no adoption. A cluster-scoped kind cannot have one.
# honors             What its controller implements, out of retain, observe and adopt: see docs/controllers.md.
# finalizer          The one under which the controller deletes the target.
#
# These fields say which target an object stands for. They are under /spec, or are its name, namespace, a label or an annotation.
# name               The target's name. The first field that is not empty counts.
# organization       Its organization. Empty means `default`.
# owner              A workspace's owner.
# controlPlane, url  Its Coder. An object without the `url` has no target. With neither key, names are not checked and nothing
#                    can be adopted until some tenant entry names a deployment.
#
# These fields are under /status, and only a controller or a restore may write them.
# id                 The target's ID.
# createAttempt      What the controller writes before it asks Coder to create.
# recorded           The other fields by which the controller finds the target.
# mirrors            What recorded fields repeat: the target's name, organization or owner, its Coder's url, its controlPlane,
#                    coder-k8s's hash of its tags, or `any` for a value that names no target.
# prunable           The recorded lists from which somebody who may adopt can remove entries.
# controlPlaneUID    The recorded field with its control plane's UID.
#
# These describe its credential.
# secret             The field that names the Secret with the only copy. A built-in kind cannot do without it.
# secretNameField    The field of the spec that chooses that name. It counts as a replacedBy field.
# secretSuffix       What the controller adds to the object's name if that field is empty.
# replacedBy         The fields of the spec whose change makes the controller replace the target.
# needs              What else the controller needs in order to resume a target: `status` fields, the credential's `secretKey` or
#                    the `secretKeyField` that chooses it, `optedInSecrets` with the `destination` field whose URL they must
#                    list, and `mcpOptIn`.
#
# cleanupRecord      The name of an object's cleanup record, without the UID at its end.
# needsAllowRetain   true: the controller honours retain only if the control plane sets spec.templateTests.allowRetain.
#                    A finished test that is not retained deletes its workspace, with no DELETE.
# namespaceDefaults  false: it ignores its Namespace's policies and locks.
# configDefaults     false: it ignores `defaults` in the configuration.
# retainable         false: its controller deletes these objects itself, so they always get `delete`.
#
# Only the first two kinds are in coder-k8s of February 2026 (b1d48e3a). The rest follow later source.
coderprovisioners.coder.com:
  kind: CoderProvisioner
  version: v1alpha1
  type: provisioner-key
  name: [/spec/key/name, /metadata/name]
  organization: /spec/organizationName
  controlPlane: /spec/controlPlaneRef/name
  controlPlaneUID: /status/controlPlaneUID
  id: /status/provisionerKeyID
  recorded:
    - /status/provisionerKeyName
    - /status/organizationName
    - /status/organizationID
    - /status/controlPlaneURL
    - /status/controlPlaneRefName
    - /status/controlPlaneUID
    - /status/tagsHash
    - /status/pendingKeys
  mirrors:
    /status/provisionerKeyName: name
    /status/organizationName: organization
    /status/organizationID: organization
    /status/controlPlaneURL: url
    /status/controlPlaneRefName: controlPlane
    /status/tagsHash: tags
  prunable: [/status/pendingKeys]
  replacedBy: [/spec/tags, /spec/key/secretName, /spec/key/secretKey]
  secret: /status/secretRef/name
  secretNameField: /spec/key/secretName
  secretSuffix: -provisioner-key
  needs: {secretKey: key, secretKeyField: /spec/key/secretKey}
  finalizer: coder.com/provisioner-key-cleanup
coderworkspaceproxies.coder.com:
  kind: CoderWorkspaceProxy
  version: v1alpha1
  type: workspace-proxy
  name: [/spec/bootstrap/proxyName, /metadata/name]
  url: /spec/bootstrap/coderURL
  secret: /status/proxyTokenSecretRef/name
  secretNameField: /spec/bootstrap/generatedTokenSecretName
  secretSuffix: -proxy-token
  needs: {secretKey: token}
coderaiproviders.coder.com:
  kind: CoderAIProvider
  version: v1alpha1
  type: ai-provider
  name: [/metadata/name]
  controlPlane: /spec/controlPlaneRef/name
  id: /status/providerID
  createAttempt: /status/createAttemptTime
  needs: {status: [/status/credential], optedInSecrets: true, destination: /spec/baseURL}
  finalizer: coder.com/ai-provider-cleanup
  cleanupRecord: ck8s-cleanup-
codermcpservers.coder.com:
  kind: CoderMCPServer
  version: v1alpha1
  type: mcp-server
  name: [/spec/slug]
  organization: /spec/organization
  controlPlane: /spec/controlPlaneRef/name
  id: /status/configID
  createAttempt: /status/createAttemptTime
  recorded: [/status/organizationID]
  mirrors: {/status/organizationID: organization}
  needs: {optedInSecrets: true, mcpOptIn: true}
  finalizer: coder.com/mcp-server-cleanup
  cleanupRecord: ck8s-cleanup-
coderaigatewaykeys.coder.com:
  kind: CoderAIGatewayKey
  version: v1alpha1
  controlPlane: /spec/controlPlaneRef/name
  id: /status/currentKey/id
  createAttempt: /status/pendingKey/createAttemptTime
  recorded: [/status/nextSerial, /status/retiringKeys]
  replacedBy: [/spec/rotation/trigger]
  secret: /spec/secretName
  finalizer: coder.com/ai-gateway-key-cleanup
  cleanupRecord: ck8s-cleanup-
codertemplatetests.coder.com:
  kind: CoderTemplateTest
  version: v1alpha1
  controlPlane: /spec/controlPlaneRef/name
  id: /status/workspaceID
  createAttempt: /status/createAttemptTime
  finalizer: coder.com/template-test-cleanup
  honors: [retain]
  needsAllowRetain: true
  namespaceDefaults: false
  configDefaults: false
coderworkspacepoolmembers.coder.com:
  kind: CoderWorkspacePoolMember
  version: v1alpha1
  controlPlane: /spec/controlPlaneRef/name
  id: /status/workspaceID
  createAttempt: /status/createAttemptTime
  finalizer: coder.com/workspace-pool-member-cleanup
  namespaceDefaults: false
  retainable: false
coderworkspacepools.coder.com:
  kind: CoderWorkspacePool
  version: v1alpha1
  controlPlane: /spec/controlPlaneRef/name
  namespaceDefaults: false
  retainable: false
coderworkspaceclaims.coder.com:
  kind: CoderWorkspaceClaim
  version: v1alpha1
  namespaceDefaults: false
  retainable: false
