# The built-in kinds: those of coder/coder-k8s. The binary and the chart's templates both read this file.
# docs/configuration.md explains each key.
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
