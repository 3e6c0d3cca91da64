# Only for daemons that run under systemd with their kubelet's kubeconfig.
# It gives every kubelet the daemon's rights, so leave it out if the daemons run as pods.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: podnic-daemon-nodes
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: podnic-daemon}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "system:nodes"}
