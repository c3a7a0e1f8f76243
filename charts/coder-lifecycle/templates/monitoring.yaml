{{- if .Values.serviceMonitor.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata: {{- include "lifecycle.labelledMetadata" (list . "" .Values.serviceMonitor.labels) | nindent 2 }}
spec:
  selector:
    matchLabels: {{- include "lifecycle.selector" . | nindent 6 }}
  endpoints:
    - {port: admin, interval: {{ .Values.serviceMonitor.interval | quote }}}
{{- end }}
{{- if .Values.prometheusRule.enabled }}
{{- $ours := printf "namespace=%q" .Release.Namespace }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata: {{- include "lifecycle.labelledMetadata" (list . "" .Values.prometheusRule.labels) | nindent 2 }}
spec:
  groups:
    - name: coder-lifecycle
      rules:
        - alert: CoderLifecycleDown
          # Prometheus scrapes unready pods too, so it is not enough that a replica has metrics.
          expr: absent(coder_lifecycle_ready{ {{- $ours }}} == 1)
          for: 2m
          labels: {severity: critical}
          annotations: {summary: "No replica is ready, so writes to governed objects fail."}
        - alert: CoderLifecycleUnreachable
          expr: max(coder_lifecycle_reachable{ {{- $ours }}}) == 0
          for: 2m
          labels: {severity: critical}
          annotations: {summary: "The API server does not reach the webhook. Run coder-lifecycle doctor."}
        {{- if ne ((.Values.config).mode | default "enforce") "warn" }}
        - alert: CoderLifecycleLeaseStale
          expr: time() - max(coder_lifecycle_lease_renewed_timestamp_seconds{ {{- $ours }}}) > 90
          for: 1m
          labels: {severity: critical}
          annotations: {summary: "The Lease is stale, so controllers that check it have paused. Run coder-lifecycle doctor."}
        {{- end }}
        - alert: CoderLifecycleCannotDecide
          expr: sum(rate(coder_lifecycle_decisions_total{ {{- $ours }},code="unavailable"}[5m])) > 0
          for: 10m
          labels: {severity: warning}
          annotations: {summary: "Writes are refused because Coder or the API server does not answer."}
        - alert: CoderLifecycleTokenRefused
          expr: sum by (deployment) (rate(coder_lifecycle_coder_requests_total{ {{- $ours }},outcome=~"unauthorized|no-token"}[15m])) > 0
          labels: {severity: warning}
          annotations: {summary: "A Coder token is missing or has expired."}
        - alert: CoderLifecycleCertificateExpiring
          expr: min(coder_lifecycle_certificate_expiry_timestamp_seconds{ {{- $ours }}} > 0) - time() < 6 * 3600
          for: 5m
          labels: {severity: critical}
          annotations: {summary: "A serving certificate expires within six hours."}
        - alert: CoderLifecycleWatchBroken
          expr: min by (resource) (coder_lifecycle_watch_healthy{ {{- $ours }}}) == 0
          for: 5m
          labels: {severity: warning}
          annotations: {summary: "A watch is not synced, so adoptions and name checks fail."}
        - alert: CoderLifecycleUnverifiedOwnerships
          expr: max(coder_lifecycle_unverified_ownerships{ {{- $ours }}}) > 0
          for: 15m
          labels: {severity: warning}
          annotations: {summary: "Adopted targets are missing or unchecked. Run coder-lifecycle audit."}
        - alert: CoderLifecycleRetainedTargetMissing
          expr: max(coder_lifecycle_missing_retained_targets{ {{- $ours }}}) > 0
          for: 10m
          labels: {severity: critical}
          annotations: {summary: "Coder no longer has a retained target. Run coder-lifecycle audit."}
        - alert: CoderLifecycleStuck
          expr: max(coder_lifecycle_findings{ {{- $ours }},code="stuck"}) > 0
          for: 10m
          labels: {severity: warning}
          annotations: {summary: "An object is stuck, or a retained Secret is not guarded. Run coder-lifecycle audit."}
        - alert: CoderLifecycleStatusUnguarded
          expr: max by (resource) (coder_lifecycle_status_unguarded{ {{- $ours }}}) > 0
          labels: {severity: warning}
          annotations: {summary: "Nobody in config.controllers may write this kind's status."}
{{- end }}
{{- if .Values.grafanaDashboard.enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata: {{- include "lifecycle.labelledMetadata" (list . "-dashboard" .Values.grafanaDashboard.labels) | nindent 2 }}
data:
  coder-lifecycle.json: | {{- .Files.Get "dashboard.json" | trim | nindent 4 }}
{{- end }}
