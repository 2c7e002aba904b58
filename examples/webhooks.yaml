apiVersion: storage.example.com/v1
kind: Volume
metadata: {name: data}
spec: {gibibytes: 10}
