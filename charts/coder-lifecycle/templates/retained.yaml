{{/* Takes (list $ "kind" "name"). */}}
{{- define "lifecycle.retainedMetadata" -}}
{{- $root := index . 0 -}}
name: {{ index . 2 }}
labels: {{- include "lifecycle.labels" $root | nindent 2 }}
annotations: {{- include "lifecycle.keep" $root | nindent 2 }}
  {{- if include "lifecycle.leftBehind" (list $root "admissionregistration.k8s.io/v1" (index . 1) (index . 2)) | fromJson }}
  # As a hook it replaces the one that another release has left, and from the next upgrade on it is part of this release.
  helm.sh/hook: post-install,post-upgrade
  meta.helm.sh/release-name: {{ quote $root.Release.Name }}
  meta.helm.sh/release-namespace: {{ quote $root.Release.Namespace }}
  {{- end }}
{{- end }}
{{- $kinds := include "lifecycle.kinds" . | fromJson }}
{{- $withSecret := list }}
{{- $uninheriting := list }}
{{- range $kinds }}
  {{- if .secret }}{{ $withSecret = append $withSecret .kind }}{{ end }}
  {{- if has "false" (list (toString .namespaceDefaults) (toString .retainable)) }}{{ $uninheriting = append $uninheriting .kind }}{{ end }}
{{- end }}
{{- /* Every release uses this one name, so that it replaces the policy of the release before it. */}}
{{- $name := "coder-lifecycle-retained" }}
# This policy stays when the release is removed. From then on it refuses the DELETEs that the webhook would have made safe.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {{- include "lifecycle.retainedMetadata" (list . "ValidatingAdmissionPolicy" $name) | nindent 2 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [secrets], operations: [DELETE]}
      {{- range $kinds }}
      - apiGroups: [{{ .group | quote }}]
        apiVersions: ["*"]
        resources: [{{ .plural | quote }}]
        operations: [DELETE]
      {{- end }}
  matchConditions:
    # A Secret that is not kept counts only when a Namespace sweeps it up, which sends no name. So the garbage collector can
    # still take it once its object has gone. The webhook loses the right that is checked here with its ClusterRoleBinding.
    - name: may-be-retained-without-the-webhook
      expression: |-
        (request.resource.group == ""
          ? oldObject.metadata.?ownerReferences.orValue([]).exists(o,
            o.kind == "CoderOwnership" || request.?name.orValue("") == "" && o.kind in {{ toJson $withSecret }})
          : oldObject.metadata.?annotations[?"coder.com/deletion-policy"].orValue("retain") == "retain")
        && !authorizer.serviceAccount({{ toJson .Release.Namespace }}, {{ toJson (include "lifecycle.name" .) }})
          .group("lifecycle.coder.com").resource("coderownerships").check("update").allowed()
  variables:
    - name: onNamespace
      expression: 'namespaceObject != null && has(namespaceObject.metadata.annotations) ? namespaceObject.metadata.annotations : {}'
    # Nothing stamps a new object meanwhile, so one without a policy has its Namespace's.
    - name: isRetained
      expression: |-
        request.resource.group == "" || oldObject.metadata.?annotations[?"coder.com/deletion-policy"].hasValue()
        || !(request.kind.kind in {{ toJson $uninheriting }}) && variables.onNamespace[?"coder.com/deletion-policy"].orValue("") == "retain"
  validations:
    - expression: |-
        !variables.isRetained || true
        {{- range $kinds }}
          {{- if and .finalizer (ne (toString .retainable) "false") (or .cleanupRecord (not (has "retain" (.honors | default list)))) }}
        && !({{ include "cel.isKind" . }} && {{ toJson .finalizer }} in oldObject.metadata.?finalizers.orValue([]))
          {{- end }}
        {{- end }}
      reason: Forbidden
      message: >-
        this object is retained, but coder-lifecycle has been removed or has lost its rights, so its controller would delete
        the Coder object. Install coder-lifecycle again. To go on without it, either set coder.com/deletion-policy: "delete",
        or keep the Coder object by stopping the controller and removing the object's finalizer and any cleanup record first.
        To remove this policy, run `kubectl delete validatingadmissionpolicybinding,validatingadmissionpolicy {{ $name }}`
        [would-delete]
    - expression: |-
        !variables.isRetained || request.resource.group != "" && !(request.kind.kind in {{ toJson $withSecret }})
        || namespaceObject == null || !has(namespaceObject.metadata.deletionTimestamp)
        || variables.onNamespace[?"coder.com/allow-loss"].orValue("").trim() != ""
      reason: Forbidden
      message: >-
        deleting this Namespace would lose a retained credential. Run `coder-lifecycle backup` to keep a copy, and then
        set coder.com/allow-loss on the Namespace to your reason [would-delete]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {{- include "lifecycle.retainedMetadata" (list . "ValidatingAdmissionPolicyBinding" $name) | nindent 2 }}
spec:
  policyName: {{ quote $name }}
  validationActions: [Deny]
