apiVersion: example.com/v1
kind: Redis
metadata:
  name: cache
spec:
  image: redis:7.4
  replicas: 3
  snapshotSeconds: 60
  # storage: 1Gi  # Set this on a real cluster. The local node has no volumes.
