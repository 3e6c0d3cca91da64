"""The HTTP extender that the stock kube-scheduler calls."""
