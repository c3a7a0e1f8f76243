- id: coder-lifecycle
  name: coder-lifecycle check
  description: Checks lifecycle annotations in Kubernetes manifests
  entry: coder-lifecycle check
  language: rust
  files: \.(ya?ml|json)$
  # One run, so that Namespaces and owners in one file count for the objects in another.
  require_serial: true
