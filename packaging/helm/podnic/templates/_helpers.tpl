{{/* A cluster has one podnic, so no name depends on the release. */}}
{{- define "podnic.labels" -}}
app.kubernetes.io/name: podnic
app.kubernetes.io/component: {{ . }}
{{- end }}

{{- define "podnic.image" -}}
image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
{{- end }}

{{/* The part of a pod's spec that both components share. Takes the root and the component's values. */}}
{{- define "podnic.placement" -}}
{{- $root := index . 0 }}{{ $own := index . 1 -}}
hostNetwork: true
dnsPolicy: Default
enableServiceLinks: false
nodeSelector: {{- merge (dict "kubernetes.io/os" "linux") $own.nodeSelector | toYaml | nindent 2 }}
tolerations: {{- toYaml $own.tolerations | nindent 2 }}
{{- with $own.affinity }}
affinity: {{- toYaml . | nindent 2 }}
{{- end }}
{{- with $root.Values.image.pullSecrets }}
imagePullSecrets: {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}

{{- define "podnic.env" -}}
# As variables, so that `kubectl exec ... podnic get` finds the store too.
- {name: PODNIC_STORE, value: kubernetes}
- {name: PODNIC_LOG_LEVEL, value: {{ .Values.logLevel }}}
{{- if .Values.apiServer.host }}
- {name: KUBERNETES_SERVICE_HOST, value: {{ quote .Values.apiServer.host }}}
- {name: KUBERNETES_SERVICE_PORT, value: {{ quote .Values.apiServer.port }}}
{{- end }}
{{- end }}

{{- define "podnic.probes" -}}
startupProbe:
  httpGet: {path: /healthz, port: metrics}
  periodSeconds: 1
  timeoutSeconds: 5
  failureThreshold: 300
livenessProbe:
  httpGet: {path: /healthz, port: metrics}
  timeoutSeconds: 5
  failureThreshold: 6
readinessProbe:
  httpGet: {path: /readyz, port: metrics}
  periodSeconds: 3
  timeoutSeconds: 5
{{- end }}
