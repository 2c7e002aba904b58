{% import "helpers/names.j2" as web %}
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ web.job_name("migrate") }}
  labels: {{ web.labels }}
  annotations: {standfast.dev/order: 1, standfast.dev/recreate: true}
spec:
  template:
    spec:
      {% include "helpers/pod.yaml" %}
      restartPolicy: Never
      containers:
        - name: migrate
          {% include "helpers/container.yaml" %}
          command: {{ values.migration.command }}
