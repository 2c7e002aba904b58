apiVersion: standfast.dev/v1alpha1
kind: EtcdMembership
metadata: {name: main}
spec:
  members:
    - {name: a, peerURL: "http://127.0.0.1:2380", clientURL: "http://127.0.0.1:2379"}
    - {name: b, peerURL: "http://127.0.0.1:2480", clientURL: "http://127.0.0.1:2479"}
    - {name: c, peerURL: "http://127.0.0.1:2580", clientURL: "http://127.0.0.1:2579"}
