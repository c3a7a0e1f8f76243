{{- $kinds := include "lifecycle.kinds" . | fromJson }}
{{- $timeout := .Values.timeoutSeconds }}
{{- $isRoutine := include "cel.routineObject" . }}
{{- $isRoutineNamespace := include "cel.routineNamespace" . }}

{{- define "lifecycle.registrationMetadata" -}}
{{ include "lifecycle.clusterMetadata" (list . "") }}
  app.kubernetes.io/component: registration
annotations:
  # Without this, AKS adds a namespaceSelector by which a Namespace's label turns the webhook off.
  admissions.enforcer/disabled: "true"
{{- if and (eq .Values.tls.mode "certManager") (not .Values.tls.caBundle) }}
  cert-manager.io/inject-ca-from: {{ .Release.Namespace }}/{{ include "lifecycle.name" . }}
{{- end }}
{{- end }}

{{- define "lifecycle.probeRule" -}}
- apiGroups: [lifecycle.coder.com]
  apiVersions: ["*"]
  resources: [lifecyclestatuses]
  operations: [CREATE]
{{- end }}

{{/* Naming one version makes the API server convert requests in any other to it. */}}
{{- define "lifecycle.validatedKinds" -}}
{{- range . }}
- apiGroups: [{{ .group | quote }}]
  apiVersions: [{{ .version | default "*" | quote }}]
  resources: [{{ .plural | quote }}, {{ print .plural "/status" | quote }}]
  operations: [CREATE, UPDATE, DELETE]
{{- end }}
{{- end }}

{{- define "lifecycle.namespaceRule" -}}
- apiGroups: [""]
  apiVersions: [v1]
  resources: [namespaces, namespaces/status, namespaces/finalize]
  operations: [CREATE, UPDATE, DELETE]
{{- end }}
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata: {{- include "lifecycle.registrationMetadata" . | nindent 2 }}
webhooks:
  # It fails closed, or a replace during an outage would drop `retain`.
  - name: defaults.lifecycle.coder.com
    {{- include "lifecycle.hook" (list . "/mutate" "Fail" $timeout) | nindent 4 }}
    reinvocationPolicy: IfNeeded
    rules:
      {{- include "lifecycle.probeRule" . | nindent 6 }}
      {{- range $kinds }}
      - apiGroups: [{{ .group | quote }}]
        apiVersions: ["*"]
        resources: [{{ .plural | quote }}]
        operations: [CREATE, UPDATE]
      {{- end }}
    matchConditions:
      - name: not-own-write
        expression: {{ include "cel.governedOrProbe" . | quote }}
      - name: not-routine
        expression: |- {{- printf "!(%s)" $isRoutine | nindent 10 }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata: {{- include "lifecycle.registrationMetadata" . | nindent 2 }}
webhooks:
  - name: objects.lifecycle.coder.com
    {{- include "lifecycle.hook" (list . "/validate" "Fail" $timeout) | nindent 4 }}
    rules:
      {{- include "lifecycle.probeRule" . | nindent 6 }}
      {{- include "lifecycle.validatedKinds" $kinds | trim | nindent 6 }}
    matchConditions:
      - name: not-own-write
        expression: {{ include "cel.governedOrProbe" . | quote }}
      - name: not-routine
        expression: |- {{- printf "!(%s)" $isRoutine | nindent 10 }}
  - name: namespaces.lifecycle.coder.com
    {{- include "lifecycle.hook" (list . "/validate" "Fail" $timeout) | nindent 4 }}
    rules: {{- include "lifecycle.namespaceRule" . | nindent 6 }}
    matchConditions:
      - name: not-routine
        expression: |- {{- printf "!(%s)" $isRoutineNamespace | nindent 10 }}
  - name: routine.namespaces.lifecycle.coder.com
    {{- include "lifecycle.hook" (list . "/validate" "Ignore" 2) | nindent 4 }}
    rules: {{- include "lifecycle.namespaceRule" . | nindent 6 }}
    matchConditions:
      - name: routine
        expression: |- {{- nindent 10 $isRoutineNamespace }}
  - name: secrets.lifecycle.coder.com
    {{- include "lifecycle.hook" (list . "/validate" "Fail" $timeout) | nindent 4 }}
    rules:
      - {apiGroups: [""], apiVersions: [v1], resources: [secrets], operations: [UPDATE, DELETE]}
    matchConditions:
      - name: guarded
        expression: |- {{- include "cel.guardedSecret" . | nindent 10 }}
  - name: ownerships.lifecycle.coder.com
    {{- include "lifecycle.hook" (list . "/validate" "Fail" $timeout) | nindent 4 }}
    rules:
      - {apiGroups: [lifecycle.coder.com], apiVersions: ["*"], resources: [coderownerships], operations: [DELETE]}
    matchConditions:
      - name: keeps-a-secret
        expression: {{ printf "oldObject.?status.?keptSecret.hasValue() && request.userInfo.username != %s" (include "lifecycle.username" . | toJson) | quote }}
  {{- if not (hasKey $kinds "codercontrolplanes.coder.com") }}
  - name: control-planes.lifecycle.coder.com
    {{- include "lifecycle.hook" (list . "/validate" "Fail" $timeout) | nindent 4 }}
    rules:
      - {apiGroups: [coder.com], apiVersions: ["*"], resources: [codercontrolplanes, codercontrolplanes/status], operations: [CREATE, UPDATE, DELETE]}
    matchConditions:
      - name: moves
        expression: |- {{- include "cel.controlPlaneMoves" . | nindent 10 }}
  - name: routine.control-planes.lifecycle.coder.com
    {{- include "lifecycle.hook" (list . "/validate" "Ignore" 2) | nindent 4 }}
    rules:
      - {apiGroups: [coder.com], apiVersions: ["*"], resources: [codercontrolplanes], operations: [DELETE]}
    matchConditions:
      - name: routine
        expression: |- {{- include "cel.controlPlaneMoves" . | printf "!(%s)" | nindent 10 }}
  {{- end }}
  {{- if $kinds }}
  - name: routine.objects.lifecycle.coder.com
    {{- include "lifecycle.hook" (list . "/validate" "Ignore" 2) | nindent 4 }}
    rules: {{- include "lifecycle.validatedKinds" $kinds | trim | nindent 6 }}
    matchConditions:
      - name: routine
        expression: |- {{- nindent 10 $isRoutine }}
  {{- $versioned := list }}
  {{- $otherVersions := list }}
  {{- range $kinds }}
    {{- if .version }}
      {{- $versioned = append $versioned (omit . "version") }}
      {{- $otherVersions = append $otherVersions (printf "request.resource.version != %s && %s" (toJson .version) (include "cel.isKind" .)) }}
    {{- end }}
  {{- end }}
  {{- if $versioned }}
  # If a CRD drops the configured version, the webhooks above match nothing. These two keep the kind guarded.
  {{- $isOtherVersion := join "\n|| " $otherVersions }}
  - name: fallback.objects.lifecycle.coder.com
    {{- include "lifecycle.hook" (list . "/validate/fallback" "Fail" $timeout) | nindent 4 }}
    rules: {{- include "lifecycle.validatedKinds" $versioned | trim | nindent 6 }}
    matchConditions:
      - name: not-routine-in-another-version
        expression: |- {{- printf "(%s)\n&& !(%s)" $isOtherVersion $isRoutine | nindent 10 }}
  - name: routine.fallback.objects.lifecycle.coder.com
    {{- include "lifecycle.hook" (list . "/validate/fallback" "Ignore" 2) | nindent 4 }}
    rules: {{- include "lifecycle.validatedKinds" $versioned | trim | nindent 6 }}
    matchConditions:
      - name: routine-in-another-version
        expression: |- {{- printf "(%s)\n&& (%s)" $isOtherVersion $isRoutine | nindent 10 }}
  {{- end }}
  # It lists every object of the kind, so it gets the longest timeout that there is.
  - name: crds.lifecycle.coder.com
    {{- include "lifecycle.hook" (list . "/validate" "Fail" 30) | nindent 4 }}
    rules:
      - apiGroups: [apiextensions.k8s.io]
        apiVersions: ["*"]
        resources: [customresourcedefinitions]
        operations: [DELETE]
    matchConditions:
      - name: governed
        expression: {{ printf "oldObject.metadata.name in %s" (append (keys $kinds) "coderownerships.lifecycle.coder.com" | sortAlpha | toJson) | quote }}
  {{- end }}
