image: {{ web.image }}
imagePullPolicy: {{ values.image.pullPolicy }}
envFrom: [{secretRef: {name: {{ web.name }} }}]
securityContext: {{ values.securityContext | optional }}
resources: {{ values.resources | optional }}
volumeMounts: {{ values.volumeMounts | optional }}
