- id: coder-lifecycle
  name: coder-lifecycle check
  description: Checks lifecycle annotations in Kubernetes manifests
  entry: coder-lifecycle check
  language: rust
  files: \.(ya?ml|json)$
  # One run, so that Namespaces and owners in one file count for the objects in another.
  require_serial: true
# The same check with a `coder-lifecycle` from PATH. pre-commit builds the hook above without the lock file.
- id: coder-lifecycle-system
  name: coder-lifecycle check
  description: Checks lifecycle annotations in Kubernetes manifests, with the installed program
  entry: coder-lifecycle check
  language: system
  files: \.(ya?ml|json)$
  require_serial: true
