# The three host daemons, on nodes that are labelled and tainted stockade/host and run nothing else.
# Each node's certificates and trusted image keys are in its own /var/lib/stockade.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: hostd
spec:
  updateStrategy:
    rollingUpdate: {maxUnavailable: 1}
  selector:
    matchLabels: {app.kubernetes.io/name: stockade-hostd}
  template:
    metadata:
      labels: {app.kubernetes.io/name: stockade-hostd}
    spec:
      nodeSelector: {stockade/host: "true"}
      tolerations:
        - {key: stockade/host, operator: Exists}
      priorityClassName: system-node-critical
      automountServiceAccountToken: false
      enableServiceLinks: false
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      hostPID: true # A VMM in the pod's PID namespace would die with the pod.
      containers:
        - name: hostd
          image: stockade
          args: [stockade_hostd]
          resources:
            requests: {cpu: 250m, memory: 256Mi}
          securityContext:
            runAsUser: 0
            runAsGroup: 0
            privileged: true # Kubernetes shares mounts with the node only from a privileged container.
          volumeMounts:
            - {name: home, mountPath: /var/lib/stockade}
            - {name: config, mountPath: /var/lib/stockade/stockade.toml, subPath: stockade.toml}
            - {name: run, mountPath: /run/stockade, mountPropagation: Bidirectional}
            - {name: cgroups, mountPath: /sys/fs/cgroup}
      volumes:
        - {name: home, hostPath: {path: /var/lib/stockade, type: Directory}}
        - {name: config, configMap: {name: stockade}}
        - {name: run, hostPath: {path: /run/stockade, type: DirectoryOrCreate}}
        - {name: cgroups, hostPath: {path: /sys/fs/cgroup, type: Directory}}
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: netd
spec:
  updateStrategy:
    rollingUpdate: {maxUnavailable: 1}
  selector:
    matchLabels: {app.kubernetes.io/name: stockade-netd}
  template:
    metadata:
      labels: {app.kubernetes.io/name: stockade-netd}
    spec:
      nodeSelector: {stockade/host: "true"}
      tolerations:
        - {key: stockade/host, operator: Exists}
      priorityClassName: system-node-critical
      automountServiceAccountToken: false
      enableServiceLinks: false
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      containers:
        - name: netd
          image: stockade
          args: [stockade_netd]
          resources:
            requests: {cpu: 250m, memory: 256Mi}
          securityContext:
            runAsUser: 0
            runAsGroup: 0
            privileged: true # Kubernetes shares mounts with the node only from a privileged container.
          volumeMounts:
            - {name: home, mountPath: /var/lib/stockade}
            - {name: config, mountPath: /var/lib/stockade/stockade.toml, subPath: stockade.toml}
            - {name: run, mountPath: /run/stockade, mountPropagation: Bidirectional}
      volumes:
        - {name: home, hostPath: {path: /var/lib/stockade, type: Directory}}
        - {name: config, configMap: {name: stockade}}
        - {name: run, hostPath: {path: /run/stockade, type: DirectoryOrCreate}}
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: snapshotd
spec:
  # Its page server dies with the pod, and with it every guest that was restored from a snapshot.
  # So drain the host, and then delete the pod.
  updateStrategy: {type: OnDelete}
  selector:
    matchLabels: {app.kubernetes.io/name: stockade-snapshotd}
  template:
    metadata:
      labels: {app.kubernetes.io/name: stockade-snapshotd}
    spec:
      nodeSelector: {stockade/host: "true"}
      tolerations:
        - {key: stockade/host, operator: Exists}
      priorityClassName: system-node-critical
      automountServiceAccountToken: false
      enableServiceLinks: false
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      containers:
        - name: snapshotd
          image: stockade
          args: [stockade_snapshotd]
          envFrom:
            - secretRef: {name: snapshotd-settings}
          resources:
            requests: {cpu: 250m, memory: 256Mi}
          securityContext:
            runAsUser: 0
            runAsGroup: 0
            privileged: true # Kubernetes shares mounts with the node only from a privileged container.
          volumeMounts:
            - {name: home, mountPath: /var/lib/stockade}
            - {name: config, mountPath: /var/lib/stockade/stockade.toml, subPath: stockade.toml}
            - {name: run, mountPath: /run/stockade, mountPropagation: Bidirectional}
      volumes:
        - {name: home, hostPath: {path: /var/lib/stockade, type: Directory}}
        - {name: config, configMap: {name: stockade}}
        - {name: run, hostPath: {path: /run/stockade, type: DirectoryOrCreate}}
