apiVersion: apps/v1
kind: Deployment
metadata:
  name: gateway
spec:
  replicas: 2
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels: {app.kubernetes.io/name: stockade-gateway}
  template:
    metadata:
      labels: {app.kubernetes.io/name: stockade-gateway}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        fsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: gateway
          image: stockade
          args: [stockade_gateway]
          env:
            - {name: STOCKADE_FLEET_IDENTITIES, value: /etc/stockade/identity}
            - {name: STOCKADE_FLEET_SNAPSHOTD, value: "CHANGE-ME:8473"} # Any one host, for storing images.
          envFrom:
            - secretRef: {name: gateway-settings}
          ports:
            - {name: https, containerPort: 8470}
            - {name: grpc, containerPort: 8469}
          # Not /readyz: a gateway with no host must still answer, or none could be added.
          readinessProbe:
            httpGet: {path: /healthz, port: https, scheme: HTTPS}
          resources:
            requests: {cpu: 500m, memory: 512Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: home, mountPath: /var/lib/stockade}
            - {name: config, mountPath: /var/lib/stockade/stockade.toml, subPath: stockade.toml}
            - {name: run, mountPath: /run/stockade}
            - {name: tmp, mountPath: /tmp}
            - {name: identity, mountPath: /etc/stockade/identity, readOnly: true}
            - {name: keys, mountPath: /etc/stockade/keys, readOnly: true}
            - {name: tls, mountPath: /etc/stockade/tls, readOnly: true}
      volumes:
        - {name: home, emptyDir: {}}
        - {name: config, configMap: {name: stockade}}
        - {name: run, emptyDir: {medium: Memory}}
        - {name: tmp, emptyDir: {}}
        - {name: identity, secret: {secretName: gateway-identity, defaultMode: 288}} # 0440
        - {name: keys, secret: {secretName: gateway-keys, defaultMode: 288}} # 0440
        - {name: tls, secret: {secretName: gateway-tls, defaultMode: 288}} # 0440
---
apiVersion: v1
kind: Service
metadata:
  name: gateway
spec:
  selector: {app.kubernetes.io/name: stockade-gateway}
  ports:
    - {name: https, port: 8470}
    - {name: grpc, port: 8469}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: gateway
spec:
  minAvailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: stockade-gateway}
