# The webhook's configuration for the examples: the chart's `config:` value, and `check --config`.
deployments:
  prod:
    url: https://coder.example.com
    tokenFile: /var/run/secrets/coder/prod/token
tenants:
  - namespaces: [team-a, team-a-*]
    deployment: prod
    organizations: [acme]
  - namespaces: [team-b, team-b-*]
    deployment: prod
    organizations: [globex]
kinds:
  templates.example.com:
    kind: Template
    type: template
    name: [/spec/name, /metadata/name]
    organization: /spec/organization
    id: /status/id
    createAttempt: /status/createAttemptTime
    finalizer: example.com/cleanup
    honors: [retain, observe, adopt]
  workspaces.example.com:
    kind: Workspace
    type: workspace
    name: [/spec/name, /metadata/name]
    organization: /spec/organization
    owner: /spec/owner
    id: /status/id
    createAttempt: /status/createAttemptTime
    finalizer: example.com/cleanup
    honors: [retain, observe, adopt]
