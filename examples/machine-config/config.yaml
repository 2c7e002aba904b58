apiVersion: standfast.dev/v1alpha1
kind: ClusterTemplateConfig
metadata: {name: main}
spec:
  operator: machine-config
  version: "4.2"
  platform: aws
  values:
    clusterDNS: 172.30.0.10
    region: eu-west-1
    images:
      setupEtcdEnvKey: example.com/setup-etcd:4.2
      etcd: example.com/etcd:3.4
