{{- $tls := .Values.tls }}
{{- $isOnGKE := contains "-gke" .Capabilities.KubeVersion.Version }}
{{- $port := .Values.ports.https | default (and $isOnGKE (not .Values.hostNetwork) | ternary 10250 8443) }}
{{- $image := .Values.image }}
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "lifecycle.metadata" (list . "") | nindent 2 }}
spec:
  replicas: {{ .Values.replicaCount }}
  # A pod is ready a moment before its Service leads to it. With this, `helm install --atomic` waits for that too.
  minReadySeconds: 3
  strategy:
    # With host ports a new pod may have no node until an old one has gone.
    rollingUpdate: {{ .Values.hostNetwork | ternary "{maxSurge: 0, maxUnavailable: 1}" "{maxSurge: 1, maxUnavailable: 0}" }}
  selector:
    matchLabels: {{- include "lifecycle.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- merge (include "lifecycle.labels" . | fromYaml) .Values.podLabels | toYaml | nindent 8 }}
      {{- $checksum := dict "checksum/config" (.Values.config | default dict | toYaml | sha256sum) }}
      annotations: {{- merge $checksum (.Values.podAnnotations | default dict) | toYaml | nindent 8 }}
    spec:
      serviceAccountName: {{ include "lifecycle.name" . | quote }}
      # The delay, then the longest that a review may take.
      terminationGracePeriodSeconds: {{ add .Values.shutdownDelaySeconds 35 }}
      securityContext: {{- toYaml .Values.podSecurityContext | nindent 8 }}
      {{- if .Values.hostNetwork }}
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      {{- end }}
      {{- range $field, $value := pick .Values "priorityClassName" "imagePullSecrets" "nodeSelector" "tolerations" "affinity" }}
      {{- if $value }}
      {{ $field }}: {{- toYaml $value | nindent 8 }}
      {{- end }}
      {{- end }}
      {{- if not .Values.affinity }}
      # Zones are not a spread constraint, because the scheduler would then ignore every node that has no zone.
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 50
              podAffinityTerm:
                topologyKey: topology.kubernetes.io/zone
                labelSelector:
                  matchLabels: {{- include "lifecycle.selector" . | nindent 20 }}
      {{- end }}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels: {{- include "lifecycle.selector" . | nindent 14 }}
      containers:
        - name: webhook
          image: {{ empty $image.digest | ternary (printf ":%s" ($image.tag | default .Chart.AppVersion)) (printf "@%s" $image.digest) | print $image.repository | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - serve
            - --config=/etc/coder-lifecycle/config/config.yaml
            - --release={{ include "lifecycle.name" . }}
            - --namespace={{ .Release.Namespace }}
            - --listen=:{{ $port }}
            - --admin-listen=:{{ .Values.ports.admin }}
            - --shutdown-delay={{ .Values.shutdownDelaySeconds }}s
            - --log-format={{ .Values.log.format }}
            - --log-level={{ .Values.log.level }}
            {{- if eq $tls.mode "selfManaged" }}
            - --ca-lifetime={{ $tls.selfManaged.caLifetime }}
            - --ca-overlap={{ $tls.selfManaged.caOverlap }}
            - --leaf-lifetime={{ $tls.selfManaged.leafLifetime }}
            {{- else }}
            - --tls-cert=/etc/coder-lifecycle/tls/tls.crt
            - --tls-key=/etc/coder-lifecycle/tls/tls.key
            {{- end }}
            {{- if $tls.clientCA.configMapName }}
            - --client-ca=/etc/coder-lifecycle/client-ca/{{ $tls.clientCA.key }}
            {{- end }}
          {{- with .Values.extraEnv }}
          env: {{- toYaml . | nindent 12 }}
          {{- end }}
          ports:
            - {name: https, containerPort: {{ $port }}}
            - {name: admin, containerPort: {{ .Values.ports.admin }}}
          readinessProbe:
            httpGet: {path: /readyz, port: admin}
            periodSeconds: 2
            timeoutSeconds: 2
          livenessProbe:
            httpGet: {path: /healthz, port: admin}
            timeoutSeconds: 5
          resources: {{- toYaml .Values.resources | nindent 12 }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /etc/coder-lifecycle/config, readOnly: true}
            {{- if ne $tls.mode "selfManaged" }}
            - {name: tls, mountPath: /etc/coder-lifecycle/tls, readOnly: true}
            {{- end }}
            {{- if $tls.clientCA.configMapName }}
            - {name: client-ca, mountPath: /etc/coder-lifecycle/client-ca, readOnly: true}
            {{- end }}
            {{- if .Values.tokens }}
            - {name: tokens, mountPath: /var/run/secrets/coder, readOnly: true}
            {{- end }}
            {{- with .Values.extraVolumeMounts }}{{ toYaml . | nindent 12 }}{{ end }}
      volumes:
        - name: config
          configMap: {name: {{ include "lifecycle.name" . | quote }}}
        {{- if eq $tls.mode "certManager" }}
        - name: tls
          secret: {secretName: {{ print (include "lifecycle.name" .) "-tls" | quote }}}
        {{- else if eq $tls.mode "secret" }}
        - name: tls
          secret: {secretName: {{ required "tls.secretName: mode secret needs it" $tls.secretName | quote }}}
        {{- end }}
        {{- with $tls.clientCA.configMapName }}
        - name: client-ca
          configMap: {name: {{ quote . }}}
        {{- end }}
        {{- with .Values.tokens }}
        - name: tokens
          projected:
            sources:
              {{- range $deployment, $token := . }}
              - secret:
                  name: {{ $token.secretName | quote }}
                  # A missing token must not keep the webhook from starting.
                  optional: true
                  items:
                    - {key: {{ $token.key | default "token" | quote }}, path: {{ print $deployment "/token" | quote }}}
              {{- end }}
        {{- end }}
        {{- with .Values.extraVolumes }}{{ toYaml . | nindent 8 }}{{ end }}
{{- if .Values.podDisruptionBudget.enabled }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "lifecycle.metadata" (list . "") | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "lifecycle.selector" . | nindent 6 }}
{{- end }}
