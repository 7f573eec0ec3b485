{{- range $name := list "hostd" "netd" "snapshotd" "pageserver" }}
{{- $daemon := list $ $name }}
{{- $stores := has $name (list "snapshotd" "pageserver") }}
{{- $settings := list $ (ternary "snapshotd" $name $stores) }}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  {{- include "stockade.metadata" $daemon | nindent 2 }}
spec:
  {{- if eq $name "pageserver" }}
  # Restored guests read their memory from it, so on a busy host a roll would never end.
  updateStrategy: {type: OnDelete}
  {{- end }}
  selector:
    matchLabels:
      {{- include "stockade.selector" $daemon | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "stockade.selector" $daemon | nindent 8 }}
      annotations:
        {{- include "stockade.checksum" $settings | nindent 8 }}
    spec:
      {{- include "stockade.pod" $ | nindent 6 }}
      nodeSelector: {{ toJson $.Values.hosts.nodeSelector }}
      tolerations: {{ toJson $.Values.hosts.tolerations }}
      # A kubelet evicts no pod of this class when disk or memory runs low, and stops them last at a shutdown.
      priorityClassName: system-node-critical
      automountServiceAccountToken: false
      {{- if $stores }}
      serviceAccountName: {{ $.Release.Name }}-snapshotd
      {{- end }}
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      {{- if has $name (list "hostd" "snapshotd") }}
      hostPID: true # VMMs must outlive hostd's pod, and snapshotd must see the page server.
      {{- end }}
      {{- if eq $name "pageserver" }}
      terminationGracePeriodSeconds: 31536000 # It ends by itself as soon as no guest needs it.
      {{- end }}
      containers:
        - name: {{ $name }}
          {{- include "stockade.image" $ | nindent 10 }}
          args: [{{ eq $name "pageserver" | ternary "stockade_snapshotd.pageserver" (print "stockade_" $name) }}]
          env:
            - {name: STOCKADE_FLEET_BIND, valueFrom: {fieldRef: {fieldPath: status.hostIP}}}
            {{- if eq $name "pageserver" }}
            - {name: FUSE_LIBRARY_NAME, value: fuse3}
            {{- end }}
          {{- if and $stores $.Values.hosts.envSecret }}
          envFrom:
            - secretRef: {name: {{ quote $.Values.hosts.envSecret }}}
          {{- end }}
          {{- include "stockade.started" $daemon | nindent 10 }}
          resources: {requests: {{ toJson $.Values.hosts.requests }}}
          securityContext:
            runAsUser: 0
            runAsGroup: 0
            readOnlyRootFilesystem: true
            {{- if eq $name "snapshotd" }}
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL], add: [DAC_OVERRIDE, IPC_LOCK]}
            seccompProfile: {type: RuntimeDefault}
            seLinuxOptions: {type: spc_t} # For the node's files.
            {{- else }}
            privileged: true # Kubernetes shares mounts with the node only from a privileged container.
            {{- end }}
          volumeMounts:
            - {name: home, mountPath: /var/lib/stockade}
            - name: run
              mountPath: /run/stockade
              mountPropagation: {{ eq $name "snapshotd" | ternary "HostToContainer" "Bidirectional" }}
            {{- include "stockade.settingsMounts" $ | nindent 12 }}
            {{- if eq $name "hostd" }}
            - {name: cgroups, mountPath: /sys/fs/cgroup}
            {{- end }}
      volumes:
        {{- include "stockade.nodeVolumes" $ | nindent 8 }}
        {{- include "stockade.settingsVolumes" $settings | nindent 8 }}
        {{- if eq $name "hostd" }}
        - {name: cgroups, hostPath: {path: /sys/fs/cgroup, type: Directory}}
        {{- end }}
---
{{- end }}
# GKE admits pods of that priority class only in a namespace that has a quota for it.
apiVersion: v1
kind: ResourceQuota
metadata:
  {{- include "stockade.metadata" (list $ "hosts") | nindent 2 }}
spec:
  hard: {pods: 1G}
  scopeSelector:
    matchExpressions:
      - {scopeName: PriorityClass, operator: In, values: [system-node-critical]}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "stockade.metadata" (list $ "snapshotd") | nindent 2 }}
  annotations: {{ toJson .Values.hosts.serviceAccountAnnotations }}
---
# Gateways store images through any host.
apiVersion: v1
kind: Service
metadata:
  {{- include "stockade.metadata" (list $ "snapshotd") | nindent 2 }}
spec:
  selector:
    {{- include "stockade.selector" (list $ "snapshotd") | nindent 4 }}
  ports:
    - {name: grpc, port: 8473}
