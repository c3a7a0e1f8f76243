{{- $kinds := include "lifecycle.kinds" . | fromJson }}
{{- $selfManaged := eq .Values.tls.mode "selfManaged" }}
{{- $name := .Release.Name | quote }}
apiVersion: v1
kind: ServiceAccount
metadata: {{- include "lifecycle.metadata" (list . "") | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {{- include "lifecycle.clusterMetadata" (list . "") | nindent 2 }}
rules:
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [get, list, watch]
  - apiGroups: [authorization.k8s.io]
    resources: [subjectaccessreviews]
    verbs: [create]
  - apiGroups: [lifecycle.coder.com]
    resources: [coderownerships, lifecyclestatuses]
    verbs: [get, list, watch, create, update, delete]
  {{- if $selfManaged }}
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
    resourceNames: [{{ $name }}]
    verbs: [get, list, watch, patch]
  {{- end }}
  {{- if $kinds }}
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    resourceNames: {{ keys $kinds | sortAlpha | toJson }}
    verbs: [get, list, watch]
  {{- include "lifecycle.kindRules" (list . (list "get" "list" "watch")) | trim | nindent 2 }}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{- include "lifecycle.metadata" (list . "") | nindent 2 }}
rules:
  # RBAC cannot limit create to a name.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [{{ $name }}]
    verbs: [get, update]
  {{- if $selfManaged }}
  - apiGroups: [""]
    resources: [secrets]
    verbs: [create]
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [{{ print .Release.Name "-ca" | quote }}]
    verbs: [get, list, watch, update]
  {{- end }}
{{- include "lifecycle.bindings" (list . "" (list (dict "kind" "ServiceAccount" "name" .Release.Name "namespace" .Release.Namespace))) }}
