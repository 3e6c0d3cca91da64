{{- if (.Values.multus).enabled }}
{{- $own := dict "type" "podnic" "capabilities" (dict "portMappings" true "bandwidth" true) }}
{{- with .Values.hostCIDRs }}
{{- $_ := set $own "hostCIDRs" . }}
{{- end }}
{{- $plugins := prepend (.Values.cni.chain | default list) $own }}
apiVersion: k8s.cni.cncf.io/v1
kind: NetworkAttachmentDefinition
metadata:
  name: podnic
  namespace: {{ .Values.multus.namespace | default "kube-system" | quote }}
  labels: {{- include "podnic.labels" "daemon" | nindent 4 }}
spec:
  config: {{ dict "cniVersion" "1.0.0" "name" "podnic" "plugins" $plugins | toJson | quote }}
{{- end }}
