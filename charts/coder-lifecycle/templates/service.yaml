apiVersion: v1
kind: Service
metadata: {{- include "lifecycle.metadata" (list . "") | nindent 2 }}
spec:
  selector: {{- include "lifecycle.selector" . | nindent 4 }}
  ports:
    - {name: https, port: {{ .Values.service.port }}, targetPort: https}
    - {name: admin, port: {{ .Values.ports.admin }}, targetPort: admin}
{{- if .Values.networkPolicy.enabled }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "lifecycle.metadata" (list . "") | nindent 2 }}
spec:
  podSelector:
    matchLabels: {{- include "lifecycle.selector" . | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    {{- range $port, $peers := dict "https" .Values.networkPolicy.apiServer "admin" .Values.networkPolicy.metrics }}
    - ports: [{port: {{ $port }}, protocol: TCP}]
      {{- with $peers }}
      from: {{- toYaml . | nindent 8 }}
      {{- end }}
    {{- end }}
{{- end }}
