apiVersion: v1
kind: ConfigMap
metadata:
  name: acme-settings
data:
  THEME: dark
---
apiVersion: example.com/v1
kind: Tenant
metadata:
  name: acme
spec:
  image: nginx:1.27
  settings: acme-settings
