# Prometheus alert rules. They expect the jobs podnic-daemon and podnic-controller.
groups:
  - name: podnic-nodes
    rules:
      - alert: PodnicDaemonDown
        expr: up{job="podnic-daemon"} == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The daemon on {{ $labels.instance }} is down, so no pod starts or leaves there.
          action: Read its log. Running pods keep their network, unless their pool has a lease.
      - alert: PodnicAddressConflict
        expr: podnic_conflicts > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: A pod on {{ $labels.instance }} has an address that the store gives to another.
          action: Run `podnic doctor` on that node.
      - alert: PodnicCallsFailing
        # Code 11 means "try again", and the alerts on waiting and on full pools cover it.
        expr: sum by (instance, verb, code) (rate(podnic_cni_errors_total{verb=~"ADD|DEL", code!="11"}[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.verb }} keeps failing on {{ $labels.instance }} with code {{ $labels.code }}."
          action: Read the pod's events, or run `podnic doctor` on that node.
      - alert: PodnicPodsWaiting
        # A waiting ADD times out, and the runtime pauses before it tries again.
        expr: max_over_time(podnic_waiting_adds[2m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Pods on {{ $labels.instance }} keep waiting for a claim or a NIC.
          action: Run `podnic explain POD` for a pod that does not start.
      - alert: PodnicReleasesPending
        expr: podnic_pending_releases > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot tell the store that pods have left, so their addresses stay held."
          action: Run `podnic doctor` on that node.
  - name: podnic-cluster
    rules:
      - alert: PodnicNoLeader
        expr: absent(podnic_controller_leader == 1)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No controller leads, so cloud NICs, failover and retention stand still.
          action: Read the controllers' logs.
      - alert: PodnicControllerCutOff
        expr: podnic_controller_in_touch == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: The controller on {{ $labels.instance }} cannot reach the store, so it fails nothing over.
          action: Check the API server. If the daemons cannot reach it either, leased pods have no network.
      - alert: PodnicFailoverPaused
        expr: podnic_failover_paused > 0
        labels: {severity: critical}
        annotations:
          summary: Many nodes fell silent at once. Their leased pods have no network, and are not replaced.
          action: Run `podnic get nodes`. Mend their way to the API server, or declare them dead.
      - alert: PodnicNodeSilent
        expr: podnic_silent_nodes > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} nodes have a daemon that has stopped reporting, and get no pods of podnic's."
          action: Run `podnic get nodes`. Start the daemon, or delete the NICNode of a node that is gone.
      - alert: PodnicControllerFailing
        expr: podnic_controller_failing_objects > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The controller keeps failing at its duty "{{ $labels.duty }}".
          action: Read the leader's log.
      - alert: PodnicPoolNearlyFull
        expr: max by (pool) (podnic_pool_used / podnic_pool_size) >= 0.9
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Pool {{ $labels.pool }} is {{ $value | humanizePercentage }} full.
          action: Widen its ranges, or delete retained claims; see `podnic get claims -A`.
      - alert: PodnicPoolFaulty
        expr: max by (pool) (podnic_pool_faulty) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Pool {{ $labels.pool }} or its VxNet is at fault.
          action: Read its conditions with `podnic get pools -o yaml`.
      - alert: PodnicHoldFenced
        expr: sum by (reason) (increase(podnic_fenced_holds_total[15m])) > 0
        labels: {severity: info}
        annotations:
          summary: A hold was ended without its node's word ({{ $labels.reason }}).
          action: Find out what became of the node. `podnic explain CLAIM` shows the last moves.
      - alert: PodnicCloudBudgetLow
        expr: podnic_cloud_budget_remaining < 200 and podnic_controller_leader == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Only {{ $value }} requests to the cloud are left this hour. At 0, NICs stop moving.
          action: Look for pods that restart in a loop, or have the quota raised.
      - alert: PodnicCloudFailing
        expr: sum by (action, code) (rate(podnic_cloud_requests_total{code!="0"}[15m])) > 0
        for: 20m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.action }} keeps failing at the cloud with code {{ $labels.code }}."
          action: Read the conditions in `podnic get cloudnics -o yaml` and `podnic get vxnets -o yaml`.
