{{- $tls := and .Values.extender.enabled .Values.extender.tlsSecret }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: podnic-controller
  namespace: {{ quote .Release.Namespace }}
  labels: {{- include "podnic.labels" "controller" | nindent 4 }}
spec:
  replicas: {{ .Values.controller.replicas }}
  selector:
    matchLabels: {{- include "podnic.labels" "controller" | nindent 6 }}
  strategy:
    # The host port keeps replicas on different nodes, so there may be no room for an extra one.
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
  template:
    metadata:
      labels: {{- include "podnic.labels" "controller" | nindent 8 }}
    spec:
      serviceAccountName: podnic-controller
      priorityClassName: system-cluster-critical
      {{- include "podnic.placement" (list . .Values.controller) | nindent 6 }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: controller
          {{- include "podnic.image" . | nindent 10 }}
          args:
            - controller
            - --lease-namespace={{ .Release.Namespace }}
            - --metrics-address=:{{ .Values.controller.metricsPort }}
            {{- if .Values.extender.enabled }}
            - --extender-address=:{{ .Values.extender.port }}
            {{- end }}
            {{- if $tls }}
            - --extender-tls-cert=/etc/podnic/tls/tls.crt
            - --extender-tls-key=/etc/podnic/tls/tls.key
            {{- end }}
            {{- if .Values.preemption }}
            - --preemption
            {{- end }}
            {{- if .Values.qingcloud.secret }}
            - --qingcloud-config=/etc/podnic/qingcloud/config.yaml
            {{- end }}
            {{- with .Values.controller.migrateNvIpam }}
            - --migrate-nv-ipam={{ . }}
            {{- end }}
            {{- range .Values.controller.extraArgs }}
            - {{ quote . }}
            {{- end }}
          env:
            {{- if .Values.controller.migrateNvIpam }}
            - {name: PODNIC_NV_IPAM_NAMESPACE, value: {{ quote .Values.controller.nvIpamNamespace }}}
            {{- end }}
            {{- include "podnic.env" . | nindent 12 }}
          ports:
            - {name: metrics, containerPort: {{ .Values.controller.metricsPort }}, hostPort: {{ .Values.controller.metricsPort }}}
            {{- if .Values.extender.enabled }}
            - {name: extender, containerPort: {{ .Values.extender.port }}}
            {{- end }}
          {{- include "podnic.probes" . | nindent 10 }}
          resources: {{- toYaml .Values.controller.resources | nindent 12 }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
            {{- if $tls }}
            - {name: tls, mountPath: /etc/podnic/tls, readOnly: true}
            {{- end }}
            {{- if .Values.qingcloud.secret }}
            - {name: qingcloud, mountPath: /etc/podnic/qingcloud, readOnly: true}
            {{- end }}
      volumes:
        - {name: tmp, emptyDir: {}}
        {{- if $tls }}
        - {name: tls, secret: {secretName: {{ quote $tls }}, defaultMode: 288}}  # 0440
        {{- end }}
        {{- with .Values.qingcloud.secret }}
        - {name: qingcloud, secret: {secretName: {{ quote . }}, defaultMode: 288}}  # 0440
        {{- end }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: podnic-controller
  namespace: {{ quote .Release.Namespace }}
  labels: {{- include "podnic.labels" "controller" | nindent 4 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "podnic.labels" "controller" | nindent 6 }}
{{- if .Values.extender.enabled }}
---
apiVersion: v1
kind: Service
metadata:
  name: podnic-extender
  namespace: {{ quote .Release.Namespace }}
  labels: {{- include "podnic.labels" "controller" | nindent 4 }}
spec:
  selector: {{- include "podnic.labels" "controller" | nindent 4 }}
  ports:
    - {name: extender, port: {{ .Values.extender.port }}, targetPort: extender}
{{- end }}
