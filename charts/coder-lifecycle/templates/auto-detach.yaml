{{- $kinds := include "lifecycle.kinds" . | fromJson }}
{{- if and .Values.config.autoDetach $kinds }}
{{- $finalizers := list "lifecycle.coder.com/linger" }}
{{- $records := list }}
{{- range $kinds }}
  {{- $finalizers = append $finalizers .finalizer }}
  {{- $records = append $records .cleanupRecord }}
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
        resources: [{{ .plural | quote }}]
        operations: [UPDATE]
      {{- end }}
      - apiGroups: [""]
        apiVersions: [v1]
        resources: [configmaps]
        operations: [DELETE]
  matchConditions:
    - name: the-webhook
      expression: {{ printf "request.userInfo.username == %s" (printf "system:serviceaccount:%s:%s" .Release.Namespace .Release.Name | toJson) | quote }}
  variables:
    - {name: after, expression: "dyn(object)"}
    - {name: before, expression: "dyn(oldObject)"}
    - name: finalizers
      expression: {{ compact $finalizers | uniq | toJson | quote }}
    # The mutating webhook may correct policy-source during any write.
    - name: keys
      expression: '["coder.com/detach", "coder.com/policy-source", "lifecycle.coder.com/auto-detached", "lifecycle.coder.com/record-removed"]'
  validations:
    - reason: Forbidden
      message: the webhook may change only its own annotations and the finalizers that it manages
      expression: |-
        request.operation != "UPDATE" || [variables.after, variables.before].all(it,
          it.all(k, k == "metadata" || variables.after[?k] == variables.before[?k])
          && it.metadata.?annotations.orValue({}).all(k, k in variables.keys
            || variables.after.metadata.?annotations[?k] == variables.before.metadata.?annotations[?k]))
        && ["labels", "ownerReferences"].all(k, variables.after.metadata[?k] == variables.before.metadata[?k])
        && variables.after.metadata.?finalizers.orValue([]).filter(f, !(f in variables.finalizers))
          == variables.before.metadata.?finalizers.orValue([]).filter(f, !(f in variables.finalizers))
    - reason: Forbidden
      message: the webhook may delete no ConfigMap but a cleanup record
      expression: |-
        request.operation != "DELETE" || {{ compact $records | uniq | toJson }}.exists(prefix, variables.before.metadata.name.startsWith(prefix))
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {{- include "lifecycle.clusterMetadata" (list . "-auto-detach") | nindent 2 }}
spec:
  policyName: {{ print .Release.Name "-auto-detach" | quote }}
  validationActions: [Deny]
{{- end }}
