# The built-in kinds: those of coder/coder-k8s. The binary and the chart's templates both read this file.
coderprovisioners.coder.com:
  kind: CoderProvisioner
  type: provisioner-key
  name: [/spec/key/name, /metadata/name]
  organization: /spec/organizationName
  controlPlane: /spec/controlPlaneRef/name
  id: /status/provisionerKeyID
  recorded: [/status/provisionerKeyName, /status/organizationName, /status/controlPlaneURL]
  replacedBy: [/spec/tags, /spec/key/secretName, /spec/key/secretKey]
  finalizer: coder.com/provisioner-key-cleanup
coderworkspaceproxies.coder.com:
  kind: CoderWorkspaceProxy
  type: workspace-proxy
  name: [/spec/bootstrap/proxyName, /metadata/name]
  url: /spec/bootstrap/coderURL
coderaiproviders.coder.com:
  kind: CoderAIProvider
  type: ai-provider
  name: [/metadata/name]
  controlPlane: /spec/controlPlaneRef/name
  id: /status/providerID
  createAttempt: /status/createAttemptTime
  finalizer: coder.com/ai-provider-cleanup
codermcpservers.coder.com:
  kind: CoderMCPServer
  type: mcp-server
  name: [/spec/slug]
  organization: /spec/organization
  controlPlane: /spec/controlPlaneRef/name
  id: /status/configID
  createAttempt: /status/createAttemptTime
  finalizer: coder.com/mcp-server-cleanup
codertemplatetests.coder.com:
  kind: CoderTemplateTest
  controlPlane: /spec/controlPlaneRef/name
  id: /status/workspaceID
  createAttempt: /status/createAttemptTime
  finalizer: coder.com/template-test-cleanup
  honors: [retain]
  namespaceDefaults: false
coderworkspacepoolmembers.coder.com:
  kind: CoderWorkspacePoolMember
  controlPlane: /spec/controlPlaneRef/name
  id: /status/workspaceID
  createAttempt: /status/createAttemptTime
  finalizer: coder.com/workspace-pool-member-cleanup
  namespaceDefaults: false
coderworkspacepools.coder.com:
  kind: CoderWorkspacePool
  controlPlane: /spec/controlPlaneRef/name
  namespaceDefaults: false
