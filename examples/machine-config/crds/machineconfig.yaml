# A loose stand-in for OpenShift's own CRD. Only `standfast run --dev` installs it.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: machineconfigs.machineconfiguration.openshift.io}
spec:
  group: machineconfiguration.openshift.io
  names: {kind: MachineConfig, plural: machineconfigs}
  scope: Cluster
  versions:
    - name: v1
      served: true
      storage: true
      schema:
        openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}
