{# A file inside a file is text, so its values are written as JSON. #}
{% set pod %}
apiVersion: v1
kind: Pod
metadata: {name: etcd-member, namespace: kube-system}
spec:
  hostNetwork: true
  initContainers:
    - name: discovery
      image: {{ values.images.setupEtcdEnvKey | tojson }}
  containers:
    - name: etcd
      image: {{ values.images.etcd | tojson }}
{% endset %}
apiVersion: machineconfiguration.openshift.io/v1
kind: MachineConfig
metadata:
  name: 01-master-etcd
  labels: {machineconfiguration.openshift.io/role: master}
spec:
  config:
    ignition: {version: 3.5.0}
    storage:
      files:
        - path: /etc/kubernetes/manifests/etcd-member.yaml
          mode: 0600
          overwrite: true
          contents: {source: "{{ pod | data_url }}"}
