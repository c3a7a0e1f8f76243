{{/*
The match conditions, in CEL. They say which writes fail while no replica is up, and never decide a verdict. A write that
passes then is called routine, and is reviewed like any other while a replica is up.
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

{{- define "cel.isKind" -}}
request.resource.resource == {{ toJson .plural }} && request.resource.group == {{ toJson .group }}
{{- end }}

{{- define "cel.byController" -}}
request.userInfo.username in {{ include "lifecycle.controllers" . }}
{{- end }}

{{/* The webhook's own kind is registered only for the dry runs of its probe and of `doctor`, which no tenant may ask for. */}}
{{- define "cel.governedOrProbe" -}}
request.resource.group != "lifecycle.coder.com" || request.namespace == {{ toJson .Release.Namespace }} && request.name in ["probe", "doctor"]
{{- end }}

{{/*
The only routine write to a governed object is a controller's write of status that starts no create attempt, because a
controller that cannot record an ID creates its target twice. An attempt that comes with the ID starts nothing.
*/}}
{{- define "cel.routineObject" -}}
request.operation == "UPDATE" && {{ include "cel.byController" . }} && object.?spec == oldObject.?spec
&& ["annotations", "labels", "finalizers", "ownerReferences"].all(k, object.metadata[?k] == oldObject.metadata[?k])
{{- range include "lifecycle.kinds" . | fromJson }}
  {{- if .createAttempt }}
&& !({{ include "cel.isKind" . }}
  && {{ include "cel.changed" .createAttempt }} && {{ include "cel.field" (list "object" .createAttempt) }}.hasValue()
  && !({{ include "cel.changed" .id }} && {{ include "cel.field" (list "object" .id) }}.orValue("") != ""))
  {{- end }}
{{- end }}
{{- end }}

{{/*
A condition cannot see what is in a Namespace, so its DELETE is routine only if it is the webhook's own or is terminating.
Another write is routine unless it changes a `coder.` annotation or a tenant's label. The cost of a CEL loop grows faster than
its length, so among more than 100 annotations only our own keys count.
*/}}
{{- define "cel.routineNamespace" -}}
request.operation == "DELETE"
? oldObject.metadata.name == {{ toJson .Release.Namespace }} || has(oldObject.metadata.deletionTimestamp)
: !([[object.metadata.?annotations.orValue({}), oldObject == null ? {} : oldObject.metadata.?annotations.orValue({})]].exists(both,
    both.exists(annotations, dyn(size(annotations) <= 100 ? annotations : dyn(
      ["coder.com/deletion-policy", "coder.com/reconcile-policy", "coder.com/locked-policies", "coder.com/allow-loss"]
    )).exists(k, k.startsWith("coder.") && both[0][?k] != both[1][?k])))
  {{- include "cel.tenantLabelsChanged" . }})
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
Only a Secret that a governed object or an ownership owns is sent. The webhook may write it, and so may a controller, which
would otherwise replace the target on every retry. Even a controller may not delete one that is kept.
*/}}
{{- define "cel.guardedSecret" -}}
{{- $owners := list }}
{{- range include "lifecycle.kinds" . | fromJson }}{{ $owners = append $owners (print .group "/" .kind) }}{{ end -}}
oldObject.metadata.?ownerReferences.orValue([]).map(o, o.apiVersion.split("/")[0] + "/" + o.kind).exists(owner,
  {{ include "cel.byController" . }} || request.userInfo.username == {{ include "lifecycle.username" . | toJson }}
  ? owner == "lifecycle.coder.com/CoderOwnership" && request.operation == "DELETE"
  : owner == "lifecycle.coder.com/CoderOwnership" || owner in {{ toJson $owners }})
{{- end }}

{{/*
Whether a request can give a CoderControlPlane another URL or UID, takes a reason off it that has to be remembered, or names
another token behind the controller's back.
*/}}
{{- define "cel.controlPlaneMoves" -}}
request.operation == "DELETE" ? oldObject.metadata.?annotations[?"coder.com/allow-loss"].hasValue() : request.operation == "CREATE"
{{- range list "/spec/service/port" "/spec/tls/secretNames/0" "/status/url" "/metadata/annotations/coder.com~1allow-loss" }}
|| {{ include "cel.changed" . }}
{{- end }}
|| {{ include "cel.changed" "/status/operatorTokenSecretRef" }} && !({{ include "cel.byController" . }})
{{- end }}
