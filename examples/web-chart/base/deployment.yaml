{% import "helpers/names.j2" as web %}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ web.name }}
  labels: {{ web.labels }}
  annotations: {standfast.dev/order: 2}
spec:
  {% if not values.autoscaling.enabled %}
  replicas: {{ values.replicaCount }}
  {% endif %}
  selector:
    matchLabels: {{ web.selector }}
  template:
    metadata:
      labels: {{ web.labels | combine(values.podLabels | optional) }}
      annotations:
        <<: {{ values.podAnnotations | optional }}
        checksum/password: {{ checksum("Secret", web.name) }}
    spec:
      {% include "helpers/pod.yaml" %}
      containers:
        - name: web
          {% include "helpers/container.yaml" %}
          command: {{ values.command | optional }}
          ports:
            - name: http
              containerPort: {{ values.service.port }}
              protocol: TCP
          livenessProbe: {{ values.livenessProbe | optional }}
          readinessProbe: {{ values.readinessProbe | optional }}
