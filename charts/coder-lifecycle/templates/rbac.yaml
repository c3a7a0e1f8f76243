{{/* The rules of permissions.yaml that have one scope. Takes (list $ "scope"). */}}
{{- define "lifecycle.ownRules" -}}
{{- $root := index . 0 }}
{{- $scope := index . 1 }}
{{- $kinds := include "lifecycle.kinds" $root | fromJson }}
{{- $features := dict "always" true "selfManagedCA" (eq $root.Values.tls.mode "selfManaged") }}
{{- range $root.Files.Get "permissions.yaml" | fromYamlArray }}
  {{- if and (eq .scope $scope) (get $features (.when | default "always")) }}
    {{- $rule := dict "apiGroups" (list .group) "resources" .resources "verbs" .verbs }}
    {{- with .name }}{{ $_ := set $rule "resourceNames" (list .) }}{{ end }}
    {{- $json := toJson $rule | replace "{release}" (include "lifecycle.name" $root) }}
    {{- if .forEachKind }}
      {{- range $resource, $kind := $kinds }}
- {{ $json | replace "{group}" $kind.group | replace "{plural}" $kind.plural | replace "{resource}" $resource }}
      {{- end }}
    {{- else }}
- {{ $json }}
    {{- end }}
  {{- end }}
{{- end }}
{{- end }}
apiVersion: v1
kind: ServiceAccount
metadata: {{- include "lifecycle.metadata" (list . "") | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {{- include "lifecycle.clusterMetadata" (list . "") | nindent 2 }}
rules: {{- include "lifecycle.ownRules" (list . "Cluster") | trim | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{- include "lifecycle.metadata" (list . "") | nindent 2 }}
rules: {{- include "lifecycle.ownRules" (list . "Namespace") | trim | nindent 2 }}
{{- $account := list (dict "kind" "ServiceAccount" "name" (include "lifecycle.name" .) "namespace" .Release.Namespace) }}
{{- include "lifecycle.bindings" (list . "" $account) }}
{{- with include "lifecycle.operatorNamespace" . }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{- include "lifecycle.clusterMetadata" (list $ "-cleanup-records") | nindent 2 }}
  namespace: {{ quote . }}
rules: {{- include "lifecycle.ownRules" (list $ "Operator") | trim | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {{- include "lifecycle.clusterMetadata" (list $ "-cleanup-records") | nindent 2 }}
  namespace: {{ quote . }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: {{ print (include "lifecycle.name" $) "-cleanup-records" | quote }}
subjects: {{- toYaml $account | nindent 2 }}
{{- end }}
---
# Where this is bound, it amounts to reading every Secret.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {{- include "lifecycle.clusterMetadata" (list . "-secrets") | nindent 2 }}
rules: {{- include "lifecycle.ownRules" (list . "Secrets") | trim | nindent 2 }}
{{- /* The empty name stands for the whole cluster. */}}
{{- range (.Values.config).secretNamespaces | default (list "") | uniq }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ empty . | ternary "ClusterRoleBinding" "RoleBinding" }}
metadata: {{- include "lifecycle.clusterMetadata" (list $ "-secrets") | nindent 2 }}
  {{- with . }}
  namespace: {{ quote . }}
  {{- end }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: {{ print (include "lifecycle.name" $) "-secrets" | quote }}
subjects: {{- toYaml $account | nindent 2 }}
{{- end }}
