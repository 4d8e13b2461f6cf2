apiVersion: apps/v1
kind: Deployment
metadata:
  name: opsmith-cpu-workers
spec:
  replicas: 2
  # A rolling update would wait for a spare node.
  strategy: {type: Recreate}
  selector:
    matchLabels: &labels {app.kubernetes.io/name: opsmith, app.kubernetes.io/component: cpu-worker}
  template:
    metadata:
      labels: *labels
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      # SIGTERM lets a worker finish the leases in hand.
      terminationGracePeriodSeconds: 120
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        fsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      # Pods do not take turns to time, so each gets a node of its own.
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels: *labels
      containers:
        - name: worker
          image: opsmith
          args:
            - worker
            - --device=cpu
            - --server=opsmith:7440
            - --tls-ca=/keys/ca.pem
            - --token-file=/keys/worker.token
            # Below the container's limit, so that a greedy candidate costs one trial, not the pod.
            - --max-memory=6144
            - --notices=json
          resources:
            # Whole cores as limits: the static CPU manager then reserves them.
            limits: {cpu: "4", memory: 8Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: keys, mountPath: /keys, readOnly: true}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: keys, secret: {secretName: opsmith-worker, defaultMode: 0440}}
        - {name: tmp, emptyDir: {}}
