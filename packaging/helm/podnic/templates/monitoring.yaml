{{- if .Values.monitoring.podMonitor }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: podnic
  namespace: {{ quote .Release.Namespace }}
  labels: {{- merge (dict "app.kubernetes.io/name" "podnic") .Values.monitoring.labels | toYaml | nindent 4 }}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: podnic}
  podMetricsEndpoints:
    - port: metrics
      relabelings:
        - sourceLabels: [__meta_kubernetes_pod_container_name]
          targetLabel: job
          replacement: podnic-$1
{{- end }}
