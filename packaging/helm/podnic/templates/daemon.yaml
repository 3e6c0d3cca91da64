{{- $ports := list (int .Values.daemon.metricsPort) (int .Values.controller.metricsPort) (int .Values.extender.port) }}
{{- if ne (len (uniq $ports)) 3 }}
{{- fail "daemon.metricsPort, controller.metricsPort and extender.port must differ: all use the node's network" }}
{{- end }}
{{- if .Values.daemon.enabled }}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: podnic-daemon
  namespace: {{ quote .Release.Namespace }}
  labels: {{- include "podnic.labels" "daemon" | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "podnic.labels" "daemon" | nindent 6 }}
  updateStrategy:
    # A node has one daemon. Its pods keep running meanwhile, and CNI calls wait.
    rollingUpdate: {maxSurge: 0, maxUnavailable: {{ .Values.daemon.maxUnavailable }}}
  template:
    metadata:
      labels: {{- include "podnic.labels" "daemon" | nindent 8 }}
      annotations:
        kubectl.kubernetes.io/default-container: daemon
    spec:
      serviceAccountName: podnic-daemon
      priorityClassName: system-node-critical
      hostPID: true  # some runtimes name a sandbox /proc/PID/ns/net
      {{- include "podnic.placement" (list . .Values.daemon) | nindent 6 }}
      initContainers:
        {{- range .Values.cni.names }}
        - name: install-{{ . }}
          {{- include "podnic.image" $ | nindent 10 }}
          args: [install-cni, {{ printf "--bin-dir=%s" $.Values.cni.binDir | quote }}, --name={{ . }}]
          securityContext: {privileged: true, readOnlyRootFilesystem: true}
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - {name: cni-bin, mountPath: {{ quote $.Values.cni.binDir }}}
        {{- end }}
      containers:
        - name: daemon
          {{- include "podnic.image" . | nindent 10 }}
          args:
            - daemon
            - --node=$(NODE_NAME)
            - --metrics-address=:{{ .Values.daemon.metricsPort }}
            {{- if and .Values.cni.writeConfig (not (.Values.multus).enabled) }}
            - {{ printf "--cni-conf-dir=%s" .Values.cni.confDir | quote }}
            {{- with .Values.cni.chain }}
            - {{ printf "--chain=%s" (toJson .) | replace "$" "$$" | quote }}
            {{- end }}
            {{- end }}
            {{- range .Values.hostCIDRs }}
            - {{ printf "--host-cidr=%s" . | quote }}
            {{- end }}
            {{- /* YAML reads a bare off as false. */}}
            {{- if ne (.Values.networkPolicy | default "off") "off" }}
            - --network-policy={{ .Values.networkPolicy }}
            {{- end }}
            {{- if eq (.Values.serviceSource | default "node") "pod" }}
            - --service-source=pod
            {{- end }}
            {{- range .Values.daemon.extraArgs }}
            - {{ quote . }}
            {{- end }}
          env:
            - name: NODE_NAME
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
            - {name: PODNIC_BIN_DIR, value: {{ quote .Values.cni.binDir }}}  # for `podnic doctor`
            {{- include "podnic.env" . | nindent 12 }}
          ports:
            - {name: metrics, containerPort: {{ .Values.daemon.metricsPort }}}
          {{- include "podnic.probes" . | nindent 10 }}
          resources: {{- toYaml .Values.daemon.resources | nindent 12 }}
          # It enters pods' namespaces, and writes their /proc/sys/net.
          securityContext: {privileged: true, readOnlyRootFilesystem: true}
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - {name: netns, mountPath: /run/netns, mountPropagation: HostToContainer}
            - {name: socket, mountPath: /run/podnic}
            # A guard is a namespace that is mounted here, and it must outlive this container.
            - {name: guards, mountPath: /run/podnic/guards, mountPropagation: Bidirectional}
            - {name: state, mountPath: /var/lib/podnic}
            - {name: tmp, mountPath: /tmp}
            - {name: cni-bin, mountPath: {{ quote .Values.cni.binDir }}, readOnly: true}
            - {name: cni-conf, mountPath: {{ quote .Values.cni.confDir }}}
            {{- if .Values.qingcloud.secret }}
            - {name: instance-id, mountPath: /etc/qingcloud, readOnly: true}
            {{- end }}
      volumes:
        - {name: netns, hostPath: {path: /run/netns, type: DirectoryOrCreate}}
        - {name: socket, hostPath: {path: /run/podnic, type: DirectoryOrCreate}}
        - {name: guards, hostPath: {path: /run/podnic/guards, type: DirectoryOrCreate}}
        - {name: state, hostPath: {path: /var/lib/podnic, type: DirectoryOrCreate}}
        - {name: tmp, emptyDir: {}}
        - {name: cni-bin, hostPath: {path: {{ quote .Values.cni.binDir }}, type: DirectoryOrCreate}}
        - {name: cni-conf, hostPath: {path: {{ quote .Values.cni.confDir }}, type: DirectoryOrCreate}}
        {{- if .Values.qingcloud.secret }}
        - {name: instance-id, hostPath: {path: /etc/qingcloud, type: DirectoryOrCreate}}
        {{- end }}
{{- end }}
