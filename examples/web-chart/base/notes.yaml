{% import "helpers/names.j2" as web %}
{% set kubectl = "kubectl --namespace " ~ config.namespace %}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ web.name }}-notes
  labels: {{ web.labels }}
data:
  notes: |
    To reach the application:
    {% if values.httpRoute.enabled %}
    {% set route = values.httpRoute %}
    {% set gateway = "$(kubectl --namespace " ~ route.parentRefs[0].namespace | default(config.namespace) ~ " get gateway " ~ route.parentRefs[0].name ~ " -o jsonpath='{.spec.listeners[0].hostname}')" %}
    echo http://{{ route.hostnames[0] | default(gateway) }}{{ route.rules[0].matches[0].path.value | optional }}
    {% elif values.ingress.enabled %}
    {% for each in values.ingress.hosts %}
    {% for path in each.paths %}
    {{ "https" if values.ingress.tls | optional else "http" }}://{{ each.host }}{{ path.path }}
    {% endfor %}
    {% endfor %}
    {% elif values.service.type == "NodePort" %}
    echo http://$(kubectl get nodes -o jsonpath='{.items[0].status.addresses[0].address}'):$({{ kubectl }} get service {{ web.name }} -o jsonpath='{.spec.ports[0].nodePort}')
    {% elif values.service.type == "LoadBalancer" %}
    echo http://$({{ kubectl }} get service {{ web.name }} -o jsonpath="{.status.loadBalancer.ingress[0]['ip','hostname']}"):{{ values.service.port }}
    {% else %}
    {{ kubectl }} port-forward service/{{ web.name }} 8080:{{ values.service.port }}  # then http://127.0.0.1:8080
    {% endif %}
