"""Real Kubernetes for tests and people: a control plane alone, or a cluster with kubelets."""
