apiVersion: apps/v1
kind: Deployment
metadata:
  name: auditd
spec:
  replicas: 2
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels: {app.kubernetes.io/name: stockade-auditd}
  template:
    metadata:
      labels: {app.kubernetes.io/name: stockade-auditd}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        fsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: auditd
          image: stockade
          args: [stockade_auditd]
          env:
            - {name: STOCKADE_FLEET_IDENTITIES, value: /etc/stockade/identity}
          envFrom:
            - secretRef: {name: auditd-settings}
          ports:
            - {name: grpc, containerPort: 8471}
          readinessProbe:
            tcpSocket: {port: grpc}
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
      volumes:
        - {name: home, emptyDir: {}}
        - {name: config, configMap: {name: stockade}}
        - {name: run, emptyDir: {medium: Memory}}
        - {name: tmp, emptyDir: {}}
        - {name: identity, secret: {secretName: auditd-identity, defaultMode: 288}} # 0440
        - {name: keys, secret: {secretName: auditd-keys, defaultMode: 288}} # 0440
---
apiVersion: v1
kind: Service
metadata:
  name: auditd
spec:
  selector: {app.kubernetes.io/name: stockade-auditd}
  ports:
    - {name: grpc, port: 8471}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: auditd
spec:
  minAvailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: stockade-auditd}
