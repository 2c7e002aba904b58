{% import "helpers/names.j2" as web %}
{% if values.httpRoute.enabled %}
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata:
  name: {{ web.name }}
  labels: {{ web.labels }}
  annotations: {{ values.httpRoute.annotations | optional }}
spec:
  parentRefs: {{ values.httpRoute.parentRefs }}
  hostnames: {{ values.httpRoute.hostnames | optional }}
  rules:
    {% for rule in values.httpRoute.rules %}
    - <<: {{ rule }}
      backendRefs: [{name: {{ web.name }}, port: {{ values.service.port }}, weight: 1}]
    {% endfor %}
{% endif %}
