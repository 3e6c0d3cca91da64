# The node daemon. RBAC cannot tell nodes apart; policy.yaml confines each to its own holds.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: podnic-daemon
  namespace: kube-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: podnic-daemon
rules:
  - apiGroups: [podnic.io]
    resources: [vxnets, ippools, ipreservations]
    verbs: [get, list, watch]
  - apiGroups: [podnic.io]
    resources: [holdlogs]
    verbs: [create, update]
  - apiGroups: [podnic.io]
    resources: [routecounters]
    verbs: [get, create, update]
  - apiGroups: [podnic.io]
    resources: [nicclaims, allocations]
    verbs: [get, list, watch, create, update, delete]
  - apiGroups: [podnic.io]
    resources: [nicnodes, cloudnics]
    verbs: [get, list, watch, create, update]
  - apiGroups: [podnic.io]
    resources: [nicclaims/status, nicnodes/status]
    verbs: [update]
  - apiGroups: [""]
    resources: [pods, nodes]
    verbs: [get, list, watch]
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [get]
  # For a pod with fixed addresses: where its ordinals start, and whether a CronJob made it.
  - apiGroups: [apps]
    resources: [statefulsets]
    verbs: [get]
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [get]
  # For a virtual machine's pod: the MAC in its spec.
  - apiGroups: [kubevirt.io]
    resources: [virtualmachineinstances]
    verbs: [get]
  - apiGroups: [networking.k8s.io]
    resources: [servicecidrs]
    verbs: [list, watch]
  # With --network-policy.
  - apiGroups: [networking.k8s.io]
    resources: [networkpolicies]
    verbs: [list, watch]
  - apiGroups: [k8s.cni.cncf.io]
    resources: [multi-networkpolicies]
    verbs: [list, watch]
  - apiGroups: [podnic.io]
    resources: [peerslices]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [events]
    verbs: [create, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: podnic-daemon
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: podnic-daemon}
subjects:
  - {kind: ServiceAccount, name: podnic-daemon, namespace: kube-system}
