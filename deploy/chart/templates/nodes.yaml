apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "stockade.metadata" (list $ "node") | nindent 2 }}
{{- $taken := dict }}
{{- range $name, $host := .Values.hosts.nodes }}
{{- if hasKey $taken $host.node }}
  {{- fail (printf "hosts.nodes puts both %s and %s on the node %s, which can be only one host." (get $taken $host.node) $name $host.node) }}
{{- end }}
{{- $_ := set $taken $host.node $name }}
{{- $node := list $ (print "node-" $name) }}
---
# Not a DaemonSet, whose pods a drain would neither evict nor wait for.
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "stockade.metadata" $node | nindent 2 }}
spec:
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels:
      {{- include "stockade.selector" $node | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "stockade.selector" $node | nindent 8 }}
    spec:
      {{- include "stockade.pod" $ | nindent 6 }}
      serviceAccountName: {{ $.Release.Name }}-node
      terminationGracePeriodSeconds: {{ int $.Values.hosts.hibernateSeconds }}
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              - matchFields: [{key: metadata.name, operator: In, values: [{{ quote $host.node }}]}]
      tolerations:
        # A node that is only cut off for a while has not been drained.
        - {key: node.kubernetes.io/not-ready, operator: Exists, effect: NoExecute}
        - {key: node.kubernetes.io/unreachable, operator: Exists, effect: NoExecute}
        {{- range $.Values.hosts.tolerations }}
        - {{ toJson . }}
        {{- end }}
      containers:
        - name: node
          {{- include "stockade.image" $ | nindent 10 }}
          args: [stockade_deploy.kubernetes.node, $(POD), /etc/stockade/files]
          env:
            - {name: POD, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
          resources:
            requests: {cpu: 10m, memory: 128Mi}
          securityContext:
            runAsUser: 0 # Only root can reach hostd's socket.
            runAsGroup: 0
            seccompProfile: {type: RuntimeDefault}
            seLinuxOptions: {type: spc_t}
            {{- include "stockade.unprivileged" $ | nindent 12 }}
          volumeMounts:
            - {name: home, mountPath: /var/lib/stockade}
            - {name: run, mountPath: /run/stockade, mountPropagation: HostToContainer}
            - {name: files, mountPath: /etc/stockade/files, readOnly: true}
      volumes:
        {{- include "stockade.nodeVolumes" $ | nindent 8 }}
        - {name: files, secret: {secretName: {{ quote $host.filesSecret }}, defaultMode: 256}} # 0400
{{- end }}
