# The webhook's own rights. The chart grants them and `coder-lifecycle doctor` checks them, both from this file.
#
# `scope` is Cluster or Namespace, which means the release's namespace.
# `forEachKind: true` repeats a rule for each governed kind, and fills in {group}, {plural} and {resource}.
# {release} is the release's name. A rule with `when` applies only to an installation that uses that feature.
- {scope: Cluster, group: "", resources: [namespaces], verbs: [get, list, watch]}
- {scope: Cluster, group: authorization.k8s.io, resources: [subjectaccessreviews], verbs: [create]}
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
# RBAC cannot limit `create` to one name, so it has a rule of its own.
- {scope: Namespace, group: coordination.k8s.io, resources: [leases], verbs: [create]}
- {scope: Namespace, group: coordination.k8s.io, resources: [leases], name: "{release}", verbs: [get, update]}
- {scope: Namespace, when: selfManagedCA, group: "", resources: [secrets], verbs: [create]}
- scope: Namespace
  when: selfManagedCA
  group: ""
  resources: [secrets]
  name: "{release}-ca"
  verbs: [get, list, watch, update]
