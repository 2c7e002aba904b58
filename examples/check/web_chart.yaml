# A config of ../web-chart whose Pods run on the local node, which has no images.
apiVersion: standfast.dev/v1alpha1
kind: TemplateConfig
metadata: {name: shop}
spec:
  operator: web
  version: "1.16.0"
  values:
    replicaCount: 2
    service: {port: 8080}
    command: [sh, -c, 'exec python -m http.server --directory /usr/share --bind "$STANDFAST_POD_IP" 8080']
