# These may be set too:
#   nameOverride, fullnameOverride, password, command, image.tag, imagePullSecrets, serviceAccount.name,
#   podAnnotations, podLabels, podSecurityContext, securityContext, resources, volumes, volumeMounts,
#   nodeSelector, tolerations, affinity, ingress.className, ingress.tls,
#   autoscaling.targetMemoryUtilizationPercentage, and annotations of serviceAccount, ingress and httpRoute.
replicaCount: 1
image: {repository: nginx, pullPolicy: IfNotPresent}
serviceAccount: {create: true, automount: true}
service: {type: ClusterIP, port: 80}
ingress:
  enabled: false
  hosts:
    - host: chart-example.local
      paths: [{path: /, pathType: ImplementationSpecific}]
httpRoute:
  enabled: false
  parentRefs: [{name: gateway, sectionName: http}]
  hostnames: [chart-example.local]
  rules:
    - matches: [{path: {type: PathPrefix, value: /headers}}]
livenessProbe: {httpGet: {path: /, port: http}}
readinessProbe: {httpGet: {path: /, port: http}}
autoscaling: {enabled: false, minReplicas: 1, maxReplicas: 100, targetCPUUtilizationPercentage: 80}
migration: {command: [sh, -c, "echo Nothing to migrate."]}
test: {enabled: false}  # once the Pods are ready, a Job fetches a page from them
