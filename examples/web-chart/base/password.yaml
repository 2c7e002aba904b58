{% import "helpers/names.j2" as web %}
apiVersion: v1
kind: Secret
metadata:
  name: {{ web.name }}
  labels: {{ web.labels }}
stringData:
  PASSWORD: "{{ values.password | default(generated_secret('password')) }}"
