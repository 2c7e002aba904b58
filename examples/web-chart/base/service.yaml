{% import "helpers/names.j2" as web %}
apiVersion: v1
kind: Service
metadata:
  name: {{ web.name }}
  labels: {{ web.labels }}
  annotations: {standfast.dev/order: 2}
spec:
  type: {{ values.service.type }}
  selector: {{ web.selector }}
  ports:
    - name: http
      port: {{ values.service.port }}
      targetPort: http
      protocol: TCP
