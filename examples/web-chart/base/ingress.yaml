{% import "helpers/names.j2" as web %}
{% if values.ingress.enabled %}
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: {{ web.name }}
  labels: {{ web.labels }}
  annotations: {{ values.ingress.annotations | optional }}
spec:
  ingressClassName: {{ values.ingress.className | optional }}
  tls: {{ values.ingress.tls | optional }}
  rules:
    {% for each in values.ingress.hosts %}
    - host: {{ each.host }}
      http:
        paths:
          {% for path in each.paths %}
          - <<: {{ path }}
            backend:
              service: {name: {{ web.name }}, port: {number: {{ values.service.port }} }}
          {% endfor %}
    {% endfor %}
{% endif %}
