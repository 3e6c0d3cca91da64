# For kube-scheduler's --config. docs/scheduling.md explains each choice.
apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
clientConnection:
  kubeconfig: /etc/kubernetes/scheduler.conf
# Above 100 nodes the scheduler would show the extender a sample, which may lack a move's target.
percentageOfNodesToScore: 100
extenders:
  # The controller's --extender-address. For TLS write https, and add
  # `enableHTTPS: true` and `tlsConfig: {caFile: ...}`.
  - urlPrefix: http://127.0.0.1:9478
    filterVerb: filter
    prioritizeVerb: prioritize
    preemptVerb: preempt
    weight: 10
    nodeCacheCapable: true
    httpTimeout: 5s
    # Otherwise no pod is scheduled while the extender is down, not even the controller's own.
    ignorable: true
