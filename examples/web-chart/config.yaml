apiVersion: standfast.dev/v1alpha1
kind: TemplateConfig
metadata: {name: shop}
spec:
  operator: web
  version: "1.16.0"
  values: {replicaCount: 2}
