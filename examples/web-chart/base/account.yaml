{% import "helpers/names.j2" as web %}
{% if values.serviceAccount.create %}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ web.account }}
  labels: {{ web.labels }}
  annotations: {{ values.serviceAccount.annotations | optional }}
automountServiceAccountToken: {{ values.serviceAccount.automount }}
{% endif %}
