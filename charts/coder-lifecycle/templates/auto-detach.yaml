{{- $kinds := include "lifecycle.kinds" . | fromJson }}
{{- if $kinds }}
{{- $finalizers := list "lifecycle.coder.com/linger" }}
{{- $records := list }}
{{- $identity := list }}
{{- $names := list }}
{{- range $kinds }}
  {{- $finalizers = append $finalizers .finalizer }}
  {{- $names = append $names .kind }}
  {{- $records = append $records .cleanupRecord }}
  {{- range concat (include "lifecycle.namePointers" . | fromJsonArray) (list .organization .owner .controlPlane .url) (.replacedBy | default list) | compact }}
    {{- if regexMatch "^/metadata/(labels|annotations)/" . }}
      {{- $identity = append $identity (splitList "/" . | last | replace "~1" "/" | replace "~0" "~") }}
    {{- end }}
  {{- end }}
{{- end }}
# RBAC cannot limit `patch` to some fields, or `delete` to some names. This policy does both for the webhook's account.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {{- include "lifecycle.clusterMetadata" (list . "-auto-detach") | nindent 2 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      {{- range $kinds }}
      - apiGroups: [{{ .group | quote }}]
        apiVersions: ["*"]
        resources: [{{ .plural | quote }}, {{ print .plural "/status" | quote }}]
        operations: [UPDATE]
      {{- end }}
      - apiGroups: [""]
        apiVersions: [v1]
        resources: [configmaps]
        operations: [DELETE]
      - apiGroups: [""]
        apiVersions: [v1]
        resources: [secrets]
        operations: [UPDATE]
  matchConditions:
    - name: the-webhook
      expression: {{ printf "request.userInfo.username == %s" (include "lifecycle.username" . | toJson) | quote }}
    - name: not-its-own-ca
      expression: {{ printf "request.resource.resource != 'secrets' || request.namespace != %s || request.name != %s" (toJson .Release.Namespace) (print (include "lifecycle.name" .) "-ca" | toJson) | quote }}
  variables:
    - {name: after, expression: "dyn(object)"}
    - {name: before, expression: "dyn(oldObject)"}
    - name: finalizers
      expression: {{ compact $finalizers | uniq | toJson | quote }}
    - name: marks
      expression: |-
        ["auto-detached", "detached-at", "record-removed", "resuming", "held"].map(k, "lifecycle.coder.com/" + k) + ["coder.com/detach", "coder.com/policy-source"]
        + (variables.after.metadata.?annotations[?"coder.com/deletion-policy"].orValue("") == "retain" ? ["coder.com/deletion-policy"] : [])
    - name: takesAStep
      expression: |-
        variables.after.metadata.?finalizers != variables.before.metadata.?finalizers
        || variables.marks.exists(k, variables.after.metadata.?annotations[?k] != variables.before.metadata.?annotations[?k])
    - name: subject
      expression: 'request.operation == "DELETE" ? "record" : request.resource.resource == "secrets" ? "secret" : request.?subResource.orValue("")'
    - name: ownerKinds
      expression: {{ append $names "CoderOwnership" | toJson | quote }}
  validations:
    # A policy sees the object after every mutating webhook, and another may add an annotation or a label such as
    # "modified-by". So a step may bring those too, unless they mean something to Coder.
    - reason: Forbidden
      message: the webhook may change only its own annotations and the finalizers that it manages
      expression: |-
        variables.subject != "" || [variables.after, variables.before].all(it,
          it.all(k, k == "metadata" || variables.after[?k] == variables.before[?k])
          && ["annotations", "labels"].all(field, dyn(it.metadata[?field].orValue({})).all(k,
            variables.after.metadata[?field][?k] == variables.before.metadata[?field][?k]
            || field == "annotations" && k in variables.marks
            || variables.takesAStep && !k.contains("coder.com/") && !(k in {{ uniq $identity | toJson }}))))
        && variables.after.metadata.?ownerReferences == variables.before.metadata.?ownerReferences
        && variables.after.metadata.?finalizers.orValue([]).filter(f, !(f in variables.finalizers))
          == variables.before.metadata.?finalizers.orValue([]).filter(f, !(f in variables.finalizers))
    - reason: Forbidden
      message: the webhook may write the status only of an object that it holds in order to resume it
      expression: |-
        variables.subject != "status" || ["coder.com/detach", "lifecycle.coder.com/resuming"].all(k,
          variables.before.metadata.?annotations[?k].hasValue())
    - reason: Forbidden
      message: the webhook may change nothing in a Secret but its references to ownerships and governed objects
      expression: |-
        variables.subject != "secret" || [variables.after, variables.before].all(it,
          it.all(k, k == "metadata" || variables.after[?k] == variables.before[?k])
          && ["annotations", "labels"].all(field, dyn(it.metadata[?field].orValue({})).all(k,
            variables.after.metadata[?field][?k] == variables.before.metadata[?field][?k]
            || variables.after.metadata.?ownerReferences != variables.before.metadata.?ownerReferences
              && !k.contains("coder.com/") && !k.startsWith("kubernetes.io/"))))
        && variables.after.metadata.?finalizers == variables.before.metadata.?finalizers
        && variables.after.metadata.?ownerReferences.orValue([]).filter(o, !(o.kind in variables.ownerKinds)).map(o, o.uid)
          == variables.before.metadata.?ownerReferences.orValue([]).filter(o, !(o.kind in variables.ownerKinds)).map(o, o.uid)
    - reason: Forbidden
      message: the webhook may delete no ConfigMap but a cleanup record
      expression: |-
        variables.subject != "record" || {{ compact $records | uniq | toJson }}.exists(prefix, variables.before.metadata.name.startsWith(prefix))
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {{- include "lifecycle.clusterMetadata" (list . "-auto-detach") | nindent 2 }}
spec:
  policyName: {{ print (include "lifecycle.name" .) "-auto-detach" | quote }}
  validationActions: [Deny]
{{- end }}
