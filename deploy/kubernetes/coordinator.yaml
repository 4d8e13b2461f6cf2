apiVersion: v1
kind: Service
metadata:
  name: opsmith
  labels: {app.kubernetes.io/name: opsmith, app.kubernetes.io/component: coordinator}
spec:
  selector: {app.kubernetes.io/name: opsmith, app.kubernetes.io/component: coordinator}
  ports:
    - {name: grpc, port: 7440, targetPort: grpc}
    - {name: https, port: 7441, targetPort: https}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: opsmith-coordinator
spec:
  # A log has one writer.
  replicas: 1
  serviceName: opsmith
  selector:
    matchLabels: &labels {app.kubernetes.io/name: opsmith, app.kubernetes.io/component: coordinator}
  template:
    metadata:
      labels: *labels
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        fsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: coordinator
          image: opsmith
          args:
            - serve
            - --listen=0.0.0.0:7440
            - --http=0.0.0.0:7441
            - --log=/data/opsmith.db
            - --tls-cert=/keys/server.pem
            - --tls-key=/keys/server.key
            - --client-tokens=/keys/client.token
            - --worker-tokens=/keys/worker.token
            - --notices=json
          ports:
            - {name: grpc, containerPort: 7440}
            - {name: https, containerPort: 7441}
          # Kubernetes' own gRPC probes speak no TLS and show no token.
          readinessProbe:
            tcpSocket: {port: grpc}
            periodSeconds: 2
          livenessProbe:
            exec:
              command:
                - opsmith
                - workers
                - --server=localhost:7440
                - --tls-ca=/keys/ca.pem
                - --token-file=/keys/client.token
            periodSeconds: 30
            timeoutSeconds: 10
          resources:
            requests: {cpu: "2", memory: 1Gi}
            limits: {memory: 4Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: keys, mountPath: /keys, readOnly: true}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: keys, secret: {secretName: opsmith-coordinator, defaultMode: 0440}}
        - {name: tmp, emptyDir: {}}
  volumeClaimTemplates:
    # Block storage: SQLite's write-ahead log does not work over NFS.
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 20Gi}
