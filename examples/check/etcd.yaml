# The membership of ../etcd.yaml, with its members as Pods of the local node. Each drill then begins with a new
# cluster of one. The ports are unusual ones, since the controller would change any etcd that it found there.
apiVersion: standfast.dev/v1alpha1
kind: EtcdMembership
metadata: {name: main}
spec:
  members:
    - {name: a, peerURL: "http://127.0.0.1:17380", clientURL: "http://127.0.0.1:17379"}
    - {name: b, peerURL: "http://127.0.0.1:17480", clientURL: "http://127.0.0.1:17479"}
    - {name: c, peerURL: "http://127.0.0.1:17580", clientURL: "http://127.0.0.1:17579"}
---
apiVersion: v1
kind: List
items:
  - apiVersion: v1
    kind: Pod
    metadata: {name: etcd-a}
    spec:
      containers:
        - &etcd
          name: etcd
          image: none
          # Each start has an empty data directory, as a member needs that was removed and joins again.
          command:
            - sh
            - -c
            - |
              data=$(mktemp -d)
              trap 'kill -9 $!; rm -rf "$data"' EXIT
              trap exit TERM
              etcd --data-dir "$data" --unsafe-no-fsync --heartbeat-interval 300 --election-timeout 3000 \
                --listen-peer-urls "$ETCD_INITIAL_ADVERTISE_PEER_URLS" --listen-client-urls "$ETCD_ADVERTISE_CLIENT_URLS" &
              wait
          env:
            - {name: ETCD_NAME, value: a}
            - {name: ETCD_INITIAL_CLUSTER, value: "a=http://127.0.0.1:17380"}
            - {name: ETCD_INITIAL_ADVERTISE_PEER_URLS, value: "http://127.0.0.1:17380"}
            - {name: ETCD_ADVERTISE_CLIENT_URLS, value: "http://127.0.0.1:17379"}
  - apiVersion: v1
    kind: Pod
    metadata: {name: etcd-b}
    spec:
      containers: [{<<: *etcd, env: [], envFrom: [{configMapRef: {name: main-b}}]}]
  - apiVersion: v1
    kind: Pod
    metadata: {name: etcd-c}
    spec:
      containers: [{<<: *etcd, env: [], envFrom: [{configMapRef: {name: main-c}}]}]
