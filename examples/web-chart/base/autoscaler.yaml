{% import "helpers/names.j2" as web %}
{% set scaling = values.autoscaling %}
{% if scaling.enabled %}
{% if scaling.minReplicas > scaling.maxReplicas %}{{ fail("autoscaling.minReplicas is above maxReplicas.") }}{% endif %}
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: {{ web.name }}
  labels: {{ web.labels }}
  annotations: {standfast.dev/order: 2}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: {{ web.name }} }
  minReplicas: {{ scaling.minReplicas }}
  maxReplicas: {{ scaling.maxReplicas }}
  metrics:
    {% for name, percent in [("cpu", scaling.targetCPUUtilizationPercentage), ("memory", scaling.targetMemoryUtilizationPercentage)] if percent | optional %}
    - type: Resource
      resource:
        name: {{ name }}
        target: {type: Utilization, averageUtilization: {{ percent }} }
    {% endfor %}
{% endif %}
