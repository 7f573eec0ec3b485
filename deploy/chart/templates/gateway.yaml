{{- $gateway := list $ "gateway" -}}
{{- $databases := int .Values.settings.gateway.databases.port -}}
{{- define "stockade.gatewayMounts" -}}
- {name: tls, mountPath: /etc/stockade/tls, readOnly: true}
{{- /* Read-only, since a root key that one pod made or rotated would go with that pod. */}}
- {name: private, mountPath: /etc/stockade/private, readOnly: true}
{{- range .Values.gateway.volumeMounts }}
- {{ toJson . }}
{{- end }}
{{- end -}}
{{ include "stockade.deployment" $gateway }}
      initContainers:
        # A Secret's files are readable by the pod's group, and the gateway refuses such a root key.
        - name: root-key
          {{- include "stockade.image" $ | nindent 10 }}
          command: [sh, -ec, "[ ! -e /files/root.key ] || install -m 0400 /files/root.key /private"]
          resources: {{ toJson .Values.gateway.resources }}
          securityContext:
            {{- include "stockade.unprivileged" $ | nindent 12 }}
          volumeMounts:
            - {name: files, mountPath: /files, readOnly: true}
            - {name: private, mountPath: /private}
        - name: first-keys
          args: [stockade_deploy.kubernetes.first_keys, {{ .Release.Name }}-first-keys]
          {{- include "stockade.container" $gateway | nindent 10 }}
            {{- include "stockade.gatewayMounts" $ | nindent 12 }}
            - {name: account, mountPath: /var/run/secrets/kubernetes.io/serviceaccount, readOnly: true}
      containers:
        - name: gateway
          args: [stockade_gateway]
          ports:
            - {name: https, containerPort: 8470}
            - {name: grpc, containerPort: 8469}
            - {name: databases, containerPort: {{ $databases }}}
          # Not /readyz: a gateway with no host must still answer, or none could be added.
          readinessProbe:
            httpGet: {path: /healthz, port: https, scheme: HTTPS}
            periodSeconds: 5
            timeoutSeconds: 5
          lifecycle:
            preStop: {sleep: {seconds: 5}} # Until every node has stopped sending it connections.
          {{- include "stockade.container" $gateway | nindent 10 }}
            {{- include "stockade.gatewayMounts" $ | nindent 12 }}
      volumes:
        {{- include "stockade.volumes" $gateway | nindent 8 }}
        - {name: tls, secret: {secretName: {{ quote .Values.gateway.tlsSecret }}, defaultMode: 288}} # 0440
        - {name: private, emptyDir: {medium: Memory}}
        # The gateway's own container, which reads what tenants send, is given no token.
        - name: account
          projected:
            sources:
              - serviceAccountToken: {path: token}
              - configMap: {name: kube-root-ca.crt}
              - downwardAPI: {items: [{path: namespace, fieldRef: {fieldPath: metadata.namespace}}]}
        {{- range .Values.gateway.volumes }}
        - {{ toJson . }}
        {{- end }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "stockade.metadata" $gateway | nindent 2 }}
  annotations: {{ toJson .Values.gateway.service.annotations }}
spec:
  type: {{ .Values.gateway.service.type }}
  {{- if ne .Values.gateway.service.type "ClusterIP" }}
  externalTrafficPolicy: Local # So that records have the caller's address, and not a node's.
  {{- end }}
  selector:
    {{- include "stockade.selector" $gateway | nindent 4 }}
  ports:
    - {name: https, port: 8470}
    - {name: grpc, port: 8469}
    - {name: databases, port: {{ $databases }}}
---
apiVersion: v1
kind: Secret
metadata:
  {{- include "stockade.metadata" (list $ "first-keys") | nindent 2 }}
  annotations: {helm.sh/resource-policy: keep}
