{{- range $name, $rack := .Values.speakers }}
{{- $config := $.Files.Get "generated/bird.conf" }}
{{- $config = $config | replace "NODE_AS = 65001" (printf "NODE_AS = %d" (int64 $rack.nodeAS)) }}
{{- $config = $config | replace "ROUTER_AS = 65000" (printf "ROUTER_AS = %d" (int64 $rack.routerAS)) }}
{{- $config = $config | replace "TABLE = 7640" (printf "TABLE = %d" (int64 ($rack.table | default 7640))) }}
{{- /* The shipped config ends with one session for each family. Here there is one for each router. */}}
{{- $config = first (splitList "protocol bgp podnic_router4" $config) }}
{{- $config = regexReplaceAll "(?m)^(define ROUTER_IPV|# BIRD 2 on).*\n" $config "" }}
{{- range $number, $address := $rack.routers }}
{{- $family := ternary 6 4 (contains ":" $address) }}
{{- $config = printf "%sprotocol bgp router%d from podnic_router {\n  neighbor %s as ROUTER_AS;\n  ipv%d { table podnic%d; import none; export filter to_router; next hop self; };\n}\n" $config $number $address $family $family }}
{{- end }}
{{- $own := dict "nodeSelector" ($rack.nodeSelector | default dict) "tolerations" $.Values.daemon.tolerations }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: podnic-speaker-{{ $name }}
  namespace: {{ quote $.Release.Namespace }}
  labels: {{- include "podnic.labels" "speaker" | nindent 4 }}
data:
  bird.conf: {{ quote $config }}
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: podnic-speaker-{{ $name }}
  namespace: {{ quote $.Release.Namespace }}
  labels: {{- include "podnic.labels" "speaker" | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "podnic.labels" "speaker" | nindent 6 }}
      app.kubernetes.io/instance: {{ quote $name }}
  template:
    metadata:
      labels: {{- include "podnic.labels" "speaker" | nindent 8 }}
        app.kubernetes.io/instance: {{ quote $name }}
      annotations:
        checksum/config: {{ sha256sum $config }}
    spec:
      automountServiceAccountToken: false
      priorityClassName: system-node-critical
      {{- include "podnic.placement" (list $ $own) | nindent 6 }}
      containers:
        - name: bird
          {{- include "podnic.image" $ | nindent 10 }}
          command: [bird, -f, -R, -c, /etc/bird/bird.conf, -s, /run/bird/bird.ctl]
          # Stopped in the usual way, BIRD withdraws its routes. So the router keeps them meanwhile.
          lifecycle: {preStop: {exec: {command: [birdc, -s, /run/bird/bird.ctl, graceful, restart]}}}
          resources: {requests: {cpu: 10m, memory: 16Mi}}
          securityContext:
            capabilities: {add: [NET_ADMIN, NET_RAW, NET_BIND_SERVICE], drop: [ALL]}
            readOnlyRootFilesystem: true
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - {name: config, mountPath: /etc/bird, readOnly: true}
            - {name: socket, mountPath: /run/bird}
      volumes:
        - {name: config, configMap: {name: podnic-speaker-{{ $name }}}}
        - {name: socket, emptyDir: {}}
{{- end }}
