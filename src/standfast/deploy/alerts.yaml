# Prometheus rules for any standfast operator. They expect the `namespace` label that
# Kubernetes service discovery usually adds. `name` is the lock's name.
groups:
  - name: standfast
    rules:
      # Looking back an hour also catches an operator whose replicas have all gone.
      - alert: OperatorHasNoLeader
        expr: |
          group by (namespace, name) (last_over_time(standfast_lock_reachable[1h]))
          unless on (namespace, name) (leader_election_master_status == 1)
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: "Nobody leads {{ $labels.namespace }}/{{ $labels.name }}, so nothing is reconciled."
          description: "Check that its Pods run, and ask `standfast locks` who holds the lock."
      - alert: OperatorCannotReachLock
        expr: standfast_lock_reachable == 0
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} cannot reach the lock {{ $labels.name }}, so it cannot lead."
          description: "Its /readyz names the cause."
      - alert: OperatorHasUnservedBuckets
        expr: sum by (namespace, name) (standfast_buckets_served) < 64
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: "The replicas that share {{ $labels.namespace }}/{{ $labels.name }} serve only {{ $value }} of 64 buckets."
          description: "`standfast locks` shows their parts. Check that Prometheus reaches every replica."
