{{/*
CEL for the match conditions. They sort writes into those that must fail closed during an outage and those that
may pass. Both kinds reach the same rules, so a condition never decides a verdict.
*/}}

{{/* An optional field. Takes (list "object" "/json/pointer"). */}}
{{- define "cel.field" -}}
{{- index . 0 }}
{{- range index . 1 | splitList "/" | rest }}
  {{- if regexMatch "^[0-9]+$" . }}[?{{ . }}]
  {{- else }}[?{{ . | replace "~1" "/" | replace "~0" "~" | toJson }}]
  {{- end }}
{{- end }}
{{- end }}

{{/* Takes a JSON pointer. */}}
{{- define "cel.changed" -}}
{{ include "cel.field" (list "object" .) }} != {{ include "cel.field" (list "oldObject" .) }}
{{- end }}

{{/* One of our annotations, or a fallback. Takes (list "object" "name" "fallback"). */}}
{{- define "cel.annotation" -}}
{{ index . 0 }}.metadata.?annotations[?"coder.com/{{ index . 1 }}"].orValue({{ index . 2 | toJson }})
{{- end }}

{{/* Takes (list "object" finalizer). */}}
{{- define "cel.hasFinalizer" -}}
{{ index . 1 | toJson }} in {{ index . 0 }}.metadata.?finalizers.orValue([])
{{- end }}

{{- define "cel.keysChanged" -}}
{{ include "cel.changed" "/metadata/annotations/lifecycle.coder.com~1auto-detached" }} && object.metadata.?annotations[?"lifecycle.coder.com/auto-detached"].hasValue() ||
{{ include "cel.changed" "/metadata/annotations/lifecycle.coder.com~1resuming" }} ||
{{ include "cel.changed" "/metadata/annotations/lifecycle.coder.com~1held" }} ||
["deletion-policy", "reconcile-policy", "adopt", "detach", "locked-policies", "policy-source", "allow-loss"].exists(k,
  object.metadata.?annotations[?"coder.com/" + k] != oldObject.metadata.?annotations[?"coder.com/" + k])
{{- end }}

{{/* The webhook's own kind is registered only for the dry runs of its probe and of `doctor`, which no tenant may ask for. */}}
{{- define "cel.governedOrProbe" -}}
request.resource.group != "lifecycle.coder.com" || request.namespace == {{ toJson .Release.Namespace }} && request.name in ["probe", "doctor"]
{{- end }}

{{- define "cel.isKind" -}}
request.resource.resource == {{ toJson .plural }} && request.resource.group == {{ toJson .group }}
{{- end }}

{{/* Whether its annotations ask for the target to outlive the object. Takes "object" or "oldObject". */}}
{{- define "cel.meansToKeep" -}}
({{ include "cel.annotation" (list . "deletion-policy" "delete") }} != "delete"
    || {{ include "cel.annotation" (list . "reconcile-policy" "") }} == "observe"
    || {{ include "cel.annotation" (list . "detach" "") }} == "true")
{{- end }}

{{/*
Whether the stored object has a name, organization or owner that is not plain, as it declares them or as its status repeats
them. It is empty for a kind that has none of these. Takes a kind.
*/}}
{{- define "cel.notPlain" -}}
{{- $properties := list "organization" "owner" }}
{{- $pointers := list .organization .owner }}
{{- if ne (toString .type) "group" }}
  {{- $properties = append $properties "name" }}
  {{- $pointers = concat (include "lifecycle.namePointers" . | fromJsonArray) $pointers }}
{{- end }}
{{- range $pointer, $property := .mirrors }}
  {{- if has $property $properties }}{{ $pointers = append $pointers $pointer }}{{ end }}
{{- end }}
{{- $fields := list }}
{{- $pattern := `[/\\?#%\p{Cc}]|^\.\.?$` }}
{{- if has (toString .type) (list "workspace-proxy" "ai-provider") }}
  {{- /* Coder reads these types' names as IDs if it can. */}}
  {{- $uuid := "[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}" }}
  {{- $pattern = printf "%s|^(?i:[0-9a-f]{32}|(urn:uuid:)?%s|.%s.)$" $pattern $uuid $uuid }}
{{- else }}
  {{- $pointers = without (compact $pointers) "/metadata/name" }}
{{- end }}
{{- range compact $pointers }}
  {{- $fields = append $fields (printf `dyn(%s.orValue(""))` (include "cel.field" (list "oldObject" .))) }}
{{- end }}
{{- with $fields -}}
[{{ join ", " . }}].exists(v,
    type(v) == string ? v.matches({{ toJson $pattern }}) : type(v) == list || type(v) == map)
{{- end }}
{{- end }}

{{/* Whether a DELETE needs a guard, or the webhook's steps. Takes a kind. */}}
{{- define "cel.guardedDelete" -}}
{{- $honors := .honors | default list }}
{{- if .needsAllowRetain }}{{ $honors = without $honors "retain" }}{{ end }}
{{- $deletion := include "cel.annotation" (list "oldObject" "deletion-policy" "delete") }}
{{- $observes := printf `%s == "observe"` (include "cel.annotation" (list "oldObject" "reconcile-policy" "")) }}
{{- $retains := printf `%s == "retain"` $deletion }}
{{- if eq (toString .retainable) "false" }}
  {{- /* An inherited `retain` does not count on such a kind. */}}
  {{- $source := include "cel.annotation" (list "oldObject" "policy-source" "") }}
  {{- $retains = printf `%s && !%s.matches("^deletion-policy=(owner|namespace|default),")` $retains $source }}
{{- end }}
{{- $cases := list "false" }}
{{- $misread := printf `!(%s in ["delete", "retain"])` $deletion }}
{{- if not (has "observe" $honors) }}{{ $misread = printf "%s || %s" $misread $observes }}{{ end }}
{{- $unheeded := printf "(%s ? %t : %s)" $retains (not (has "retain" $honors)) $misread }}
{{- $cascade := `dyn(request.options)[?"propagationPolicy"].orValue("")` }}
{{- if .needsAllowRetain }}
  {{- $cases = append $cases (printf `%s && (size(oldObject.metadata.?finalizers.orValue([])) > 0
    || %s in ["Foreground", "Orphan"] || dyn(request.options)[?"orphanDependents"].orValue(false))` $unheeded $cascade) }}
{{- else if .finalizer }}
  {{- $cases = append $cases (printf "%s && %s" (include "cel.hasFinalizer" (list "oldObject" .finalizer)) $unheeded) }}
  {{- $cases = append $cases (printf `!has(oldObject.metadata.deletionTimestamp) && (%s == "true" || %s)`
        (include "cel.annotation" (list "oldObject" "detach" "")) (has "retain" $honors | ternary "false" $retains)) }}
{{- else if .secret }}
  {{- $cases = append $cases (printf `%s && (%s == "Foreground" || %s)` $unheeded $cascade
        (include "cel.hasFinalizer" (list "oldObject" "foregroundDeletion"))) }}
{{- end }}
{{- if .cleanupRecord }}{{ $cases = append $cases (include "cel.meansToKeep" "oldObject") }}{{ end }}
{{- with include "cel.notPlain" . }}
  {{- $cases = append $cases (printf `%s != "true" && %s` (include "cel.annotation" (list "oldObject" "detach" "")) .) }}
{{- end }}
{{- if or .type .secret }}{{ $cases = append $cases (printf "!has(oldObject.metadata.deletionTimestamp) && %s" $retains) }}{{ end }}
{{- if .type }}
  {{- $observed := has "observe" $honors | ternary $observes "false" }}
  {{- $adopts := printf `%s != ""` (include "cel.annotation" (list "oldObject" "adopt" "")) }}
  {{- $cases = append $cases (printf `%s && !(%s) && !(%s)` $adopts $retains $observed) }}
{{- end }}
{{- join "\n  || " (rest $cases | default $cases) }}
{{- end }}

{{/* Whether an UPDATE that leaves the keys and spec alone still matters. Takes (list kind controllers webhookUsername). */}}
{{- define "cel.criticalUpdate" -}}
{{- $kind := index . 0 }}
{{- $controllers := index . 1 }}
{{- $cases := list "false" }}
{{- $names := include "lifecycle.namePointers" $kind | fromJsonArray }}
{{- range concat $names (list $kind.organization $kind.owner $kind.controlPlane $kind.url) | compact }}
  {{- if regexMatch "^/metadata/(labels|annotations)/" . }}{{ $cases = append $cases (include "cel.changed" .) }}{{ end }}
{{- end }}
{{- with $kind.finalizer }}
  {{- $cases = append $cases (printf `%s == "true" && %s && !(%s)` (include "cel.annotation" (list "object" "detach" ""))
        (include "cel.hasFinalizer" (list "object" .)) (include "cel.hasFinalizer" (list "oldObject" .))) }}
{{- end }}
{{- /* Removing the finalizer, or ours, ends a deletion, after which a cleanup record would delete a retained target. */}}
{{- if $kind.cleanupRecord }}
  {{- $finalizers := list $kind.finalizer "lifecycle.coder.com/linger" | compact | toJson }}
  {{- $cases = append $cases (printf `oldObject.metadata.?deletionTimestamp.hasValue() && %s && !(request.userInfo.username in %s)
    && %s.exists(f, f in oldObject.metadata.?finalizers.orValue([]) && !(f in object.metadata.?finalizers.orValue([])))`
        (include "cel.meansToKeep" "object")
        (toJson (append $controllers (index . 2))) $finalizers) }}
{{- end }}
{{- $guarded := list }}
{{- range concat (list $kind.id $kind.createAttempt) ($kind.recorded | default list) | compact }}
  {{- $guarded = append $guarded (include "cel.changed" .) }}
{{- end }}
{{- if $guarded }}
  {{- $cases = append $cases (printf "!(request.userInfo.username in %s) && (%s)" (toJson $controllers) (join " || " $guarded)) }}
{{- end }}
{{- with $kind.createAttempt }}
  {{- $recordsID := printf `%s && %s.orValue("") != ""` (include "cel.changed" $kind.id) (include "cel.field" (list "object" $kind.id)) }}
  {{- $cases = append $cases (printf "%s && !(%s)" (include "cel.changed" .) $recordsID) }}
{{- end }}
{{- join "\n  || " (rest $cases | default $cases) }}
{{- end }}

{{/* Whether a write to a governed kind must fail closed. */}}
{{- define "cel.critical" -}}
{{- $kinds := include "lifecycle.kinds" . | fromJson -}}
request.operation == "CREATE" || (request.operation == "DELETE" ? (false
{{- range $kinds }}
|| {{ include "cel.isKind" . }} && (
  {{ include "cel.guardedDelete" . }})
{{- end }}
) : ({{ include "cel.keysChanged" . }}
|| object.?spec != oldObject.?spec
{{- range $kinds }}
|| {{ include "cel.isKind" . }} && (
  {{ include "cel.criticalUpdate" (list . (include "lifecycle.controllers" $ | fromJsonArray) (include "lifecycle.username" $)) }})
{{- end }}
))
{{- end }}

{{/*
Whether a write to a Namespace may change which tenant entries select it. That takes a label which comes, goes or changes,
and which has a value that a selector names, or whose mere presence a selector asks about.
*/}}
{{- define "cel.tenantLabelsChanged" -}}
{{- $values := dict }}
{{- $anyValue := list }}
{{- range (.Values.config).tenants }}
  {{- $selector := .namespaceSelector | default dict }}
  {{- range $key, $value := $selector.matchLabels }}
    {{- $_ := append (get $values $key | default list) $value | set $values $key }}
  {{- end }}
  {{- range $selector.matchExpressions }}
    {{- $_ := concat (get $values .key | default list) (.values | default list) | set $values .key }}
    {{- if not .values }}{{ $anyValue = append $anyValue .key }}{{ end }}
  {{- end }}
{{- end }}
{{- range $key, $named := $values }}
  {{- $after := printf "object.metadata.?labels[?%s]" (toJson $key) }}
  {{- $before := printf "(oldObject == null ? optional.none() : oldObject.metadata.?labels[?%s])" (toJson $key) }}
  || {{ $after }} != {{ $before }}
  {{- if not (has $key $anyValue) }} && [{{ $after }}, {{ $before }}].exists(v, v.hasValue() && v.value() in {{ toJson $named }}){{ end }}
{{- end }}
{{- end }}

{{/*
Whether a write to a Namespace adds, changes or removes a `coder.` annotation, or a tenant's label. The cost of a CEL loop
grows faster than its length, so among more than 100 annotations only our own keys count. The webhook that fails open still
refuses a misspelt key there. The DELETE of a Namespace that says `retain` counts too.
*/}}
{{- define "cel.criticalNamespace" -}}
request.operation == "DELETE" ? {{ include "cel.annotation" (list "oldObject" "deletion-policy" "") }} == "retain" : (
  [[object.metadata.?annotations.orValue({}), oldObject == null ? {} : oldObject.metadata.?annotations.orValue({})]].exists(both,
    both.exists(annotations, dyn(size(annotations) <= 100 ? annotations : dyn(
      ["coder.com/deletion-policy", "coder.com/reconcile-policy", "coder.com/locked-policies", "coder.com/allow-loss"]
    )).exists(k, k.startsWith("coder.") && both[0][?k] != both[1][?k])))
  {{- include "cel.tenantLabelsChanged" . }})
{{- end }}

{{/* Whether a request is about a Secret that a CoderOwnership owns, and could lose its value. No other Secret is sent. */}}
{{- define "cel.keptSecret" -}}
oldObject.metadata.?ownerReferences.orValue([]).exists(o,
  o.kind == "CoderOwnership" && o.apiVersion.startsWith("lifecycle.coder.com/") && (request.operation == "DELETE"
    || !(request.userInfo.username in {{ append (include "lifecycle.controllers" . | fromJsonArray) (include "lifecycle.username" .) | toJson }})
      && (object.?data != oldObject.?data || !object.metadata.?ownerReferences.orValue([]).exists(n, n.uid == o.uid))))
{{- end }}

{{/* Whether a write to a CoderControlPlane can give it another URL or UID, or names another token behind the controller's back. */}}
{{- define "cel.controlPlaneMoves" -}}
request.operation == "CREATE"
{{- range list "/spec/service/port" "/spec/tls/secretNames/0" "/status/url" }}
|| {{ include "cel.changed" . }}
{{- end }}
|| {{ include "cel.changed" "/status/operatorTokenSecretRef" }} && !(request.userInfo.username in {{ include "lifecycle.controllers" . }})
{{- end }}
