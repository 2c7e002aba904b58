{% import "helpers/names.j2" as web %}
{% if values.test.enabled %}
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ web.job_name("test-connection") }}
  labels: {{ web.labels }}
  annotations: {standfast.dev/order: 3, standfast.dev/recreate: true}
spec:
  template:
    metadata:
      annotations: {checksum/deployment: {{ checksum("Deployment", web.name) }} }
    spec:
      restartPolicy: Never
      containers:
        - {name: wget, image: busybox, command: [wget], args: ["{{ web.name }}:{{ values.service.port }}"]}
{% endif %}
