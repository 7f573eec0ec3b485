{{- $auditd := list $ "auditd" -}}
{{ include "stockade.deployment" $auditd }}
      containers:
        - name: auditd
          args: [stockade_auditd]
          ports:
            - {name: grpc, containerPort: 8471}
          {{- include "stockade.started" $auditd | nindent 10 }}
          lifecycle:
            preStop: {sleep: {seconds: 5}} # Until every node has stopped sending it connections.
          {{- include "stockade.container" $auditd | nindent 10 }}
      volumes:
        {{- include "stockade.volumes" $auditd | nindent 8 }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "stockade.metadata" $auditd | nindent 2 }}
spec:
  selector:
    {{- include "stockade.selector" $auditd | nindent 4 }}
  ports:
    - {name: grpc, port: 8471}
