# Only for `podnic controller --migrate-nv-ipam`. Delete it once the migration is done.
# If nv-ipam runs in another namespace, move the Role and its binding there.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: podnic-migrate-nv-ipam
rules:
  - apiGroups: [podnic.io]
    resources: [ippools]
    verbs: [create]
  - apiGroups: [nv-ipam.nvidia.com]
    resources: [ippools, cidrpools]
    verbs: [list]
  - apiGroups: [k8s.cni.cncf.io]
    resources: [network-attachment-definitions]
    verbs: [list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: podnic-migrate-nv-ipam
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: podnic-migrate-nv-ipam}
subjects:
  - {kind: ServiceAccount, name: podnic-controller, namespace: kube-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: podnic-migrate-nv-ipam
  namespace: kube-system
rules:
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [nvidia-k8s-ipam-config]
    verbs: [get, delete]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [podnic-nv-ipam-backup]
    verbs: [get, update]
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: podnic-migrate-nv-ipam
  namespace: kube-system
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: podnic-migrate-nv-ipam}
subjects:
  - {kind: ServiceAccount, name: podnic-controller, namespace: kube-system}
