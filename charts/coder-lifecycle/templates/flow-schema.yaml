{{- if .Values.flowSchema.enabled }}
# A write keeps its seat in the API server while it waits for the webhook. If the webhook's own calls queued at the same
# priority level as a deployer's writes, a burst of writes would wait for itself.
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata: {{- include "lifecycle.clusterMetadata" (list . "") | nindent 2 }}
spec:
  priorityLevelConfiguration: {name: {{ .Values.flowSchema.priorityLevel | quote }}}
  matchingPrecedence: 1000
  distinguisherMethod: {type: ByUser}
  rules:
    - subjects:
        - kind: ServiceAccount
          serviceAccount: {namespace: {{ quote .Release.Namespace }}, name: {{ include "lifecycle.name" . | quote }}}
      resourceRules:
        - {verbs: ["*"], apiGroups: ["*"], resources: ["*"], namespaces: ["*"], clusterScope: true}
{{- end }}
