{% for role in ["master", "worker"] %}
---
apiVersion: machineconfiguration.openshift.io/v1
kind: MachineConfig
metadata:
  name: 02-{{ role }}-cloud
  labels: {machineconfiguration.openshift.io/role: "{{ role }}"}
spec:
  config:
    ignition: {version: 3.5.0}
    storage:
      files:
        - path: /etc/kubernetes/cloud.env
          mode: 0644
          overwrite: true
          contents: {source: "{{ 'CLOUD_FLAGS=\n' | data_url }}"}
{% endfor %}
