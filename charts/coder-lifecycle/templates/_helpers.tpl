{{/* The name with which every object's name starts. The program knows it as `--release`. */}}
{{- define "lifecycle.name" -}}
{{ .Values.fullnameOverride | default .Release.Name }}
{{- end }}

{{- define "lifecycle.selector" -}}
app.kubernetes.io/name: {{ .Chart.Name }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "lifecycle.labels" -}}
{{ include "lifecycle.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{/* The metadata of an object in the release's namespace. Takes (list $ "-suffix"). */}}
{{- define "lifecycle.metadata" -}}
{{- $root := index . 0 -}}
name: {{ print (include "lifecycle.name" $root) (index . 1) | quote }}
namespace: {{ $root.Release.Namespace | quote }}
labels: {{- include "lifecycle.labels" $root | nindent 2 }}
{{- end }}

{{/* The same with further labels, of which the chart's own win. Takes (list $ "-suffix" labels). */}}
{{- define "lifecycle.labelledMetadata" -}}
{{- $metadata := include "lifecycle.metadata" . | fromYaml -}}
{{ merge $metadata (dict "labels" (index . 2 | default dict)) | toYaml }}
{{- end }}

{{/* The metadata of a cluster-scoped object. */}}
{{- define "lifecycle.clusterMetadata" -}}
{{- $root := index . 0 -}}
name: {{ print (include "lifecycle.name" $root) (index . 1) | quote }}
labels: {{- include "lifecycle.labels" $root | nindent 2 }}
{{- end }}

{{/* Applies a JSON merge patch in place, as the binary does: maps are merged, and null removes. Takes (list map patch). */}}
{{- define "lifecycle.merge" -}}
{{- $map := index . 0 }}
{{- range $key, $value := index . 1 }}
  {{- if kindIs "invalid" $value }}
    {{- $_ := unset $map $key }}
  {{- else if kindIs "map" $value }}
    {{- $inner := get $map $key | default dict }}
    {{- include "lifecycle.merge" (list $inner $value) }}
    {{- $_ := set $map $key $inner }}
  {{- else }}
    {{- $_ := set $map $key $value }}
  {{- end }}
{{- end }}
{{- end }}

{{/* The governed kinds as JSON, each with its plural and group. */}}
{{- define "lifecycle.kinds" -}}
{{- $kinds := .Files.Get "kinds.yaml" | fromYaml }}
{{- include "lifecycle.merge" (list $kinds (.Values.config).kinds) }}
{{- range $resource, $kind := $kinds }}
  {{- $_ := required (printf "config.kinds.%s.kind: write the CRD's spec.names.kind" $resource) $kind.kind }}
  {{- $parts := splitn "." 2 $resource }}
  {{- $_ := set $kind "plural" $parts._0 }}
  {{- $_ := set $kind "group" $parts._1 }}
{{- end }}
{{- toJson $kinds }}
{{- end }}

{{/* A kind's `name` as a JSON list, since one pointer may be written without brackets. Takes a kind. */}}
{{- define "lifecycle.namePointers" -}}
{{ kindIs "string" .name | ternary (list .name) (.name | default list) | toJson }}
{{- end }}

{{/* RBAC rules on every governed kind. Takes (list $ verbs). */}}
{{- define "lifecycle.kindRules" -}}
{{- $verbs := index . 1 }}
{{- range include "lifecycle.kinds" (index . 0) | fromJson }}
- apiGroups: [{{ .group | quote }}]
  resources: [{{ .plural | quote }}]
  verbs: {{ toJson $verbs }}
{{- end }}
{{- end }}

{{/* What every webhook entry has. Takes (list $ "/path" "Fail or Ignore" seconds). */}}
{{- define "lifecycle.hook" -}}
{{- $root := index . 0 -}}
admissionReviewVersions: [v1]
sideEffects: NoneOnDryRun
matchPolicy: Equivalent
failurePolicy: {{ index . 2 }}
timeoutSeconds: {{ index . 3 }}
clientConfig:
  service:
    name: {{ include "lifecycle.name" $root | quote }}
    namespace: {{ $root.Release.Namespace | quote }}
    port: {{ $root.Values.service.port }}
    path: {{ index . 1 }}
  {{- if or (eq $root.Values.tls.mode "secret") (and (eq $root.Values.tls.mode "certManager") $root.Values.tls.caBundle) }}
  caBundle: {{ required "tls.caBundle: mode secret needs the CA in PEM" $root.Values.tls.caBundle | b64enc }}
  {{- end }}
{{- end }}

{{/* Binds the ClusterRole and the Role of one name. Takes (list $ "-suffix" subjects). */}}
{{- define "lifecycle.bindings" -}}
{{- $root := index . 0 }}
{{- $suffix := index . 1 }}
{{- $subjects := index . 2 }}
{{- range $role, $metadata := dict "ClusterRole" "lifecycle.clusterMetadata" "Role" "lifecycle.metadata" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $role }}Binding
metadata: {{- include $metadata (list $root $suffix) | nindent 2 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ $role }}
  name: {{ print (include "lifecycle.name" $root) $suffix | quote }}
subjects: {{- toYaml $subjects | nindent 2 }}
{{- end }}
{{- end }}

{{/* The usernames of the controllers, as JSON. The binary has the same default. */}}
{{- define "lifecycle.controllers" -}}
{{ (.Values.config).controllers | default (list "system:serviceaccount:coder-system:coder-k8s") | toJson }}
{{- end }}

{{/* By default this is the namespace of the first ServiceAccount among the controllers, and empty if there is none. */}}
{{- define "lifecycle.operatorNamespace" -}}
{{- $namespace := (.Values.config).operatorNamespace | default "" }}
{{- range include "lifecycle.controllers" . | fromJsonArray }}
  {{- if and (not $namespace) (regexMatch "^system:serviceaccount:[^:]+:" .) }}{{ $namespace = index (splitList ":" .) 2 }}{{ end }}
{{- end }}
{{- $namespace }}
{{- end }}

{{- define "lifecycle.username" -}}
system:serviceaccount:{{ .Release.Namespace }}:{{ include "lifecycle.name" . }}
{{- end }}

{{/* The annotations by which Helm and Argo CD leave an object in place when the release is removed. */}}
{{- define "lifecycle.keep" -}}
helm.sh/resource-policy: keep
argocd.argoproj.io/sync-options: Delete=false,Prune=false
{{- end }}

{{/*
An object that an uninstalled release of another name or namespace has left, as JSON. Helm would refuse to take it over.
Takes (list $ "apiVersion" "kind" "name").
*/}}
{{- define "lifecycle.leftBehind" -}}
{{- $release := (index . 0).Release }}
{{- $found := lookup (index . 1) (index . 2) "" (index . 3) }}
{{- $owner := list (dig "metadata" "annotations" "meta.helm.sh/release-name" $release.Name $found) (dig "metadata" "annotations" "meta.helm.sh/release-namespace" $release.Namespace $found) }}
{{- deepEqual $owner (list $release.Name $release.Namespace) | ternary dict $found | toJson }}
{{- end }}
