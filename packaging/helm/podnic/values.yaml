image:
  # Build it from packaging/Containerfile, and push it where your nodes can pull it.
  repository: localhost/podnic
  tag: ""  # the chart's appVersion
  pullPolicy: IfNotPresent
  pullSecrets: []  # such as [{name: registry}]

logLevel: info

# Where the pods reach the API server. Set it only if its ClusterIP does not work from the nodes.
apiServer:
  host: ""
  port: 6443

# off, audit or enforce. See docs/policy.md before you turn it on under running pods.
networkPolicy: "off"
# Whose address a Service's backend sees: node or pod. With networkPolicy, always the pod's.
serviceSource: node

# Ranges that pods reach through their node, such as those of an overlay's pods.
hostCIDRs: []

# Beside another main network: serve only the pods that ask Multus for podnic. See docs/multus.md.
multus:
  enabled: false
  # Where Multus looks for the definition of a pod's default network.
  namespace: kube-system

cni:
  binDir: /opt/cni/bin
  confDir: /etc/cni/net.d
  # false leaves another plugin as the pods' main network. So does multus.enabled.
  writeConfig: true
  # The shim is installed under each name. Add nv-ipam or whereabouts to answer for their configs.
  names: [podnic]
  # Plugins to run after podnic, such as [{type: tuning}]. They must be in binDir.
  chain: []

daemon:
  # false if the daemons run under systemd.
  enabled: true
  # On the node's network. It serves /metrics, /healthz and /readyz.
  metricsPort: 9402
  maxUnavailable: 1
  extraArgs: []
  nodeSelector: {}
  affinity: {}
  # Every node needs it, whatever its taints, and most of all while it is NotReady for lack of a CNI.
  tolerations:
    - operator: Exists
  resources:
    requests: {cpu: 50m, memory: 128Mi}

controller:
  # One leads and the others stand by. Each needs a node of its own.
  replicas: 2
  metricsPort: 9403
  # Take over nv-ipam's pools onto this VxNet at start.
  migrateNvIpam: ""
  # Where nv-ipam has its ConfigMap and IPPools.
  nvIpamNamespace: kube-system
  extraArgs: []
  nodeSelector: {}
  affinity: {}
  tolerations:
    - {key: node.kubernetes.io/not-ready, operator: Exists, effect: NoSchedule}
    - {key: node.kubernetes.io/network-unavailable, operator: Exists, effect: NoSchedule}
    - {key: node-role.kubernetes.io/control-plane, operator: Exists, effect: NoSchedule}
    - {key: CriticalAddonsOnly, operator: Exists}
  resources:
    requests: {cpu: 50m, memory: 192Mi}

# Lets kube-scheduler place pods where their addresses and NICs can be had. See docs/scheduling.md.
extender:
  enabled: false
  port: 9478
  # A kubernetes.io/tls Secret. Without one, the extender speaks plain HTTP.
  tlsSecret: ""

# BIRD for a routed VxNet, on nodes that have no BGP speaker. One entry for each rack, such as
#   rack1: {nodeSelector: {rack: "1"}, nodeAS: 65001, routerAS: 65000, routers: [192.0.2.1], table: 7640}
speakers: {}

# Evict pods of lower priority for addresses and NICs.
preemption: false

qingcloud:
  # A Secret whose key config.yaml has the credentials and the zone. Only the controller mounts it.
  secret: ""

monitoring:
  # These two need the Prometheus operator's CRDs.
  podMonitor: false
  alerts: false
  # A ConfigMap for Grafana's sidecar.
  dashboard: false
  # For all three.
  labels: {}
