name: web
version: "1.16.0"
scope: Namespaced
defaults: true
waitForOutputs: true
owns:
  - v1/ConfigMap
  - v1/Secret
  - v1/Service
  - v1/ServiceAccount
  - apps/v1/Deployment
  - autoscaling/v2/HorizontalPodAutoscaler
  - batch/v1/Job
  - networking.k8s.io/v1/Ingress
  - gateway.networking.k8s.io/v1/HTTPRoute  # remove this on a cluster with no Gateway API
