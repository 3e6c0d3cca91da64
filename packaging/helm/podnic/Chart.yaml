apiVersion: v2
name: podnic
description: A CNI plugin that gives a pod a real NIC, and moves its address and MAC with it
type: application
version: 0.2.0
appVersion: 0.2.0
# The CRDs use selectable fields, and the admission policy the node name in a pod's token.
kubeVersion: ">=1.32.0-0"
keywords: [cni, networking, ipam]
