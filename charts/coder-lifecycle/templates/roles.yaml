# Bind it, in a namespace, to those who may adopt Coder objects there.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {{- include "lifecycle.clusterMetadata" (list . "-adopter") | nindent 2 }}
rules: {{- include "lifecycle.kindRules" (list . (list "adopt")) | trim | nindent 2 }}
---
# Bind it, with a ClusterRoleBinding, to those who may set the labels by which tenant entries select a Namespace.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {{- include "lifecycle.clusterMetadata" (list . "-tenant-assigner") | nindent 2 }}
rules:
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [assign-tenant]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {{- include "lifecycle.clusterMetadata" (list . "-view") | nindent 2 }}
    rbac.authorization.k8s.io/aggregate-to-view: "true"
rules:
  - apiGroups: [lifecycle.coder.com]
    resources: [lifecyclestatuses]
    verbs: [get, list, watch]
  # `explain` and `audit` read these.
  - apiGroups: [coder.com]
    resources: [codercontrolplanes]
    verbs: [get, list, watch]
  {{- include "lifecycle.kindRules" (list . (list "get" "list" "watch")) | trim | nindent 2 }}
---
# What a controller that honours adopt reads. Everybody in config.controllers is bound to both.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {{- include "lifecycle.clusterMetadata" (list . "-controller") | nindent 2 }}
rules:
  - apiGroups: [lifecycle.coder.com]
    resources: [coderownerships]
    verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{- include "lifecycle.metadata" (list . "-controller") | nindent 2 }}
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [{{ include "lifecycle.name" . | quote }}]
    verbs: [get, list, watch]
{{- $controllers := list }}
{{- range include "lifecycle.controllers" . | fromJsonArray }}
  {{- $controllers = append $controllers (dict "apiGroup" "rbac.authorization.k8s.io" "kind" "User" "name" .) }}
{{- end }}
{{- include "lifecycle.bindings" (list . "-controller" $controllers) }}
