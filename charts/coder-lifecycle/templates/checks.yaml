{{- /* Helm creates what it can of a release that fails, and registrations without a webhook would block writes. So whatever is known to fail stops the render. */}}
{{- $name := include "lifecycle.name" . }}
{{- if not (regexMatch "^[a-z]([-a-z0-9]{0,61}[a-z0-9])?$" $name) }}
  {{- fail (printf "%q cannot be the name of a Service; give the release or fullnameOverride a name of at most 63 lower-case letters, digits and -, which starts with a letter" $name) }}
{{- end }}
{{- range $index, $tenant := (.Values.config).tenants }}
  {{- if and $tenant.deployment (not (hasKey (($.Values.config).deployments | default dict) $tenant.deployment)) }}
    {{- fail (printf "config.tenants[%d].deployment: %q is not under config.deployments" $index $tenant.deployment) }}
  {{- end }}
{{- end }}
{{- range list "fullRetain" "autoDetach" "checkNames" }}
  {{- if hasKey ($.Values.config | default dict) . }}
    {{- fail (printf "config.%s: version 0.4.0 has removed this key, and always does what `true` did; delete it from the values, as CHANGELOG.md says" .) }}
  {{- end }}
{{- end }}
{{- if and (kindIs "slice" (.Values.config).secretNamespaces) (empty (.Values.config).secretNamespaces) }}
  {{- fail "config.secretNamespaces: the list is empty, so no Secret could be kept; list the namespaces that have Coder objects, or remove the key to cover them all" }}
{{- end }}
{{- /* `helm template` and Argo CD see no cluster, and a parent chart may create the namespaces itself. */}}
{{- if and .Chart.IsRoot (lookup "v1" "Namespace" "" "kube-system") }}
  {{- $operatorNamespace := include "lifecycle.operatorNamespace" . }}
  {{- range $key, $namespaces := dict "operatorNamespace" (list $operatorNamespace | compact) "secretNamespaces" ((.Values.config).secretNamespaces | default list) }}
    {{- range without $namespaces $.Release.Namespace }}
      {{- if lookup "v1" "Namespace" "" . }}
      {{- else if and (eq $key "operatorNamespace") (not ($.Values.config).operatorNamespace) }}
        {{- fail (printf "the namespace %q, in which coder-k8s is taken to run, does not exist; install coder-k8s first, or set config.controllers to its username, as in --set 'config.controllers={system:serviceaccount:NAMESPACE:NAME}'" .) }}
      {{- else }}
        {{- fail (printf "config.%s: the namespace %q does not exist; correct the name, or run `kubectl create namespace %s` first" $key . .) }}
      {{- end }}
    {{- end }}
  {{- end }}
{{- end }}
