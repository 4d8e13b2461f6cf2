apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [coordinator.yaml, cpu-workers.yaml, gpu-workers.yaml]
images:
  # Name the image as you pushed it. Workers must be the coordinator's version.
  - name: opsmith
    newName: opsmith
    newTag: 0.2.0
# From deploy/make-credentials. Changing a file restarts the pods that use it.
secretGenerator:
  - name: opsmith-coordinator
    files:
      - keys/ca.pem
      - keys/server.pem
      - keys/server.key
      - keys/client.token
      - keys/worker.token
  - name: opsmith-worker
    files:
      - keys/ca.pem
      - keys/worker.token
