# The controller, with its scheduler extender and preemption.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: podnic-controller
  namespace: kube-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: podnic-controller
rules:
  - apiGroups: [podnic.io]
    resources: [vxnets, ippools]
    verbs: [get, list, watch, update]
  - apiGroups: [podnic.io]
    resources: [ipreservations]
    verbs: [get, list, watch]
  - apiGroups: [podnic.io]
    resources: [holdlogs]
    verbs: [list, create, delete]
  - apiGroups: [podnic.io]
    resources: [nicclaims, allocations, cloudnics, peerslices]
    verbs: [get, list, watch, create, update, delete]
  - apiGroups: [podnic.io]
    resources: [nicnodes]
    verbs: [get, list, watch, delete]
  - apiGroups: [podnic.io]
    resources: [vxnets/status, ippools/status, nicclaims/status, nicnodes/status, cloudnics/status]
    verbs: [update]
  - apiGroups: [podnic.io]
    resources: [ipreservations/status]
    verbs: [update]
  # Patching a pod makes the scheduler look at it again.
  - apiGroups: [""]
    resources: [pods, nodes]
    verbs: [get, list, watch, patch]
  # Failover: a pod that its lease has fenced is deleted, or else marked as not ready.
  - apiGroups: [""]
    resources: [pods]
    verbs: [delete]
  - apiGroups: [""]
    resources: [pods/status]
    verbs: [patch]
  - apiGroups: [""]
    resources: [pods/eviction]
    verbs: [create]
  - apiGroups: [""]
    resources: [namespaces, persistentvolumes, persistentvolumeclaims]
    verbs: [get, list, watch]
  # `retain: workload` follows these.
  - apiGroups: [apps]
    resources: [statefulsets, deployments, replicasets, daemonsets]
    verbs: [get, list, watch]
  - apiGroups: [batch]
    resources: [jobs, cronjobs]
    verbs: [get, list, watch]
  - apiGroups: [kubevirt.io]
    resources: [virtualmachines]
    verbs: [get, list, watch]
  - apiGroups: [k8s.cni.cncf.io]
    resources: [ipamclaims]
    verbs: [get, list, watch]
  - apiGroups: [k8s.cni.cncf.io]
    resources: [ipamclaims/status]
    verbs: [update]
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [get, list, watch]
  - apiGroups: [storage.k8s.io]
    resources: [csinodes]
    verbs: [get, list, watch]
  - apiGroups: [networking.k8s.io]
    resources: [networkpolicies]
    verbs: [list, watch]
  - apiGroups: [k8s.cni.cncf.io]
    resources: [multi-networkpolicies]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [events]
    verbs: [create, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: podnic-controller
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: podnic-controller}
subjects:
  - {kind: ServiceAccount, name: podnic-controller, namespace: kube-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: podnic-leader
  namespace: kube-system
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [podnic-controller, podnic-extender]
    verbs: [get, list, watch, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: podnic-leader
  namespace: kube-system
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: podnic-leader}
subjects:
  - {kind: ServiceAccount, name: podnic-controller, namespace: kube-system}
