# The webhook's own rights. The chart grants them and `coder-lifecycle doctor` checks them, both from this file.
#
# `scope` is Cluster, Namespace for the release's namespace, Operator for `operatorNamespace`, or
# Secrets for each of `secretNamespaces`, which is the whole cluster if there are none.
# `forEachKind: true` repeats a rule for each governed kind, and fills in {group}, {plural} and {resource}.
# {release} is the release's name. A rule with `when` applies only to an installation that uses that feature.
- {scope: Cluster, group: "", resources: [namespaces], verbs: [get, list, watch]}
- {scope: Cluster, group: authorization.k8s.io, resources: [subjectaccessreviews], verbs: [create]}
- {scope: Cluster, group: events.k8s.io, resources: [events], verbs: [create, patch]}
- scope: Cluster
  group: lifecycle.coder.com
  resources: [coderownerships, lifecyclestatuses]
  verbs: [get, list, watch, create, update, delete]
- scope: Cluster
  when: selfManagedCA
  group: admissionregistration.k8s.io
  resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
  name: "{release}"
  verbs: [get, list, watch, patch]
- scope: Cluster
  forEachKind: true
  group: apiextensions.k8s.io
  resources: [customresourcedefinitions]
  name: "{resource}"
  verbs: [get, list, watch]
- {scope: Cluster, forEachKind: true, group: "{group}", resources: ["{plural}"], verbs: [get, list, watch]}
- {scope: Cluster, group: coder.com, resources: [codercontrolplanes], verbs: [get, list, watch]}
- scope: Cluster
  group: apiextensions.k8s.io
  resources: [customresourcedefinitions]
  name: codercontrolplanes.coder.com
  verbs: [get, list, watch]
# These show which Namespace's deletion would delete every template and workspace.
- {scope: Cluster, group: aggregation.coder.com, resources: [codertemplates], verbs: [list]}
- {scope: Cluster, group: aggregation.coder.com, resources: [codertemplates], name: coder-lifecycle.probe, verbs: [get]}
# Cleanup records are named after UIDs, so only templates/auto-detach.yaml can limit this to them.
- {scope: Operator, group: "", resources: [configmaps], verbs: [get, delete]}
# Undoing a detach is an adopt request. The same policy limits what these patches may change.
- {scope: Cluster, forEachKind: true, group: "{group}", resources: ["{plural}"], verbs: [patch, adopt]}
# It holds these patches to a Secret's owners, and to the status of an object that is being resumed. It lists and watches
# only the Secrets' metadata.
- {scope: Secrets, group: "", resources: [secrets], verbs: [get, list, watch, patch]}
- {scope: Cluster, forEachKind: true, group: "{group}", resources: ["{plural}/status"], verbs: [patch]}
# The operator's token is in such a Secret too. Before the webhook sends it to a control plane, it reads that one's Service.
- {scope: Secrets, group: "", resources: [services], verbs: [get]}
# One Lease elects the leader, and the others are claims on names and the reasons that have been used.
- {scope: Namespace, group: coordination.k8s.io, resources: [leases], verbs: [get, list, create, update, delete]}
# RBAC cannot limit `create` to one name, so it has a rule of its own.
- {scope: Namespace, when: selfManagedCA, group: "", resources: [secrets], verbs: [create]}
- scope: Namespace
  when: selfManagedCA
  group: ""
  resources: [secrets]
  name: "{release}-ca"
  verbs: [get, list, watch, update]
