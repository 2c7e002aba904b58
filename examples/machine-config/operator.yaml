name: machine-config
version: "4.2"
owns: [machineconfiguration.openshift.io/v1/MachineConfig]
scope: Cluster
