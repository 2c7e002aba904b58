{% set kubelet_config %}
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
clusterDNS: [{{ values.clusterDNS | tojson }}]
maxPods: {{ values.maxPods | default(250) | tojson }}
{% endset %}
{% for role in ["master", "worker"] %}
---
apiVersion: machineconfiguration.openshift.io/v1
kind: MachineConfig
metadata:
  name: 00-{{ role }}
  labels: {machineconfiguration.openshift.io/role: "{{ role }}"}
spec:
  kernelArguments: {{ values.kernelArguments | optional }}
  config:
    ignition: {version: 3.5.0}
    storage:
      files:
        - path: /etc/kubernetes/kubelet.conf
          mode: 0644
          overwrite: true
          contents: {source: "{{ kubelet_config | data_url }}"}
    systemd:
      units:
        - name: kubelet.service
          enabled: true
          contents: |
            [Unit]
            Description=Kubernetes kubelet of a {{ role }}

            [Service]
            EnvironmentFile=-/etc/kubernetes/cloud.env
            ExecStart=/usr/bin/kubelet --config=/etc/kubernetes/kubelet.conf $CLOUD_FLAGS
            Restart=always

            [Install]
            WantedBy=multi-user.target
{% endfor %}
