# The webhook's configuration file, which most sites can leave empty: see docs/configuration.md. The registrations and roles are derived from it.
config: {}

# Coder tokens, which only config.deployments needs, by deployment name. Each is mounted at /var/run/secrets/coder/<deployment>/token,
# and is read for every call. A missing Secret blocks no start.
#   prod: {secretName: coder-prod, key: token}
tokens: {}

# The name with which every object's name starts. Empty means the release's name. Set it in a subchart whose parent
# uses the release's name, and give it to the command line as --release.
fullnameOverride: ""

image:
  # Build it from the Dockerfile and push it where your cluster can pull it.
  repository: coder-lifecycle
  # Empty means the chart's appVersion.
  tag: ""
  # Such as sha256:0123..., which then counts in place of the tag.
  digest: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

replicaCount: 2

# Measured in docs/performance.md. There is no CPU limit, since throttling would delay writes to the cluster.
resources:
  requests: {cpu: 50m, memory: 96Mi}
  limits: {memory: 512Mi}

service:
  # The port in the registrations.
  port: 443
# The container's ports. They are the node's with hostNetwork.
ports:
  # Empty means 8443. On GKE without hostNetwork it means 10250, which a private cluster's firewall lets through.
  # Set that yourself if the chart is rendered elsewhere, as by Argo CD. Fargate cannot use that port.
  https: null
  admin: 8080
# For a control plane that cannot reach pod addresses. It needs the privileged Pod Security level.
hostNetwork: false

# How long the API server waits for a hook that fails closed.
timeoutSeconds: 10
# How long a replica serves on after it is told to stop.
shutdownDelaySeconds: 5

tls:
  # selfManaged, certManager or secret. In each, the certificate is renewed or reloaded without a restart.
  mode: selfManaged
  # Each replica signs its own certificate, from a CA in the Secret <release>-ca, and the replicas write the caBundle. The CA
  # is replaced after two thirds of its lifetime. The new one and the old one are both trusted for caOverlap on either side.
  selfManaged:
    caLifetime: 365d
    caOverlap: 10m
    leafLifetime: 24h
  certManager:
    # Empty makes a CA and an Issuer for this release alone.
    issuerRef: {}
  # For mode secret: a kubernetes.io/tls Secret for <release>.<namespace>.svc.
  secretName: ""
  # The CA in PEM. Mode secret needs it, and so does mode certManager if the issuer puts no ca.crt into its Secrets.
  caBundle: ""
  # Requires callers to show a certificate from the CA in this ConfigMap, which is read at start-up. The API server sends one
  # only if its --admission-control-config-file says so.
  clientCA:
    configMapName: ""
    key: ca.crt

log:
  format: json
  level: info

podDisruptionBudget:
  enabled: true

# Puts the webhook's calls to the API server ahead of the writes that wait for them.
flowSchema:
  enabled: true
  priorityLevel: workload-high

networkPolicy:
  enabled: false
  # NetworkPolicy peers. Empty admits everybody to that port.
  apiServer: []
  metrics: []

serviceMonitor:
  enabled: false
  interval: 30s
  labels: {}
prometheusRule:
  enabled: false
  labels: {}

# A ConfigMap with dashboard.json, and the label by which Grafana's sidecar finds it.
grafanaDashboard:
  enabled: false
  labels: {grafana_dashboard: "1"}

# No user is set here, because OpenShift assigns its own. Elsewhere the image's user, 65532, applies.
podSecurityContext:
  runAsNonRoot: true
  seccompProfile: {type: RuntimeDefault}
priorityClassName: ""
podAnnotations: {}
podLabels: {}
nodeSelector: {}
tolerations: []
# Empty prefers different zones for the replicas.
affinity: {}
# For a deployment's caFile, or HTTPS_PROXY and NO_PROXY, for example. List the API server's address in NO_PROXY.
# An http:// Coder is never called through a proxy.
extraVolumes: []
extraVolumeMounts: []
extraEnv: []
