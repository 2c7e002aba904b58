apiVersion: example.com/v1
kind: SharedSecret
metadata:
  name: registry
spec:
  namespace: default
  name: registry
  namespaceLabels:
    example.com/registry: "yes"
