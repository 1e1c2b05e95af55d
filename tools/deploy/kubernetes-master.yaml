# The master in a pod, with its segments on machines outside. It opens every connection to them itself, so
# the pod needs no fixed address and no host network.
#
# cluster.toml needs `listen = "0.0.0.0:5432"` and `metrics = "0.0.0.0:9432"` under [master]. After `damson init`:
#   kubectl create secret generic damson-master --from-file=DIR/master/cluster.toml --from-file=DIR/master/keys.toml
# The master follows a change to the secret's cluster.toml without a restart, which is how the cluster grows.
# Administer it with `kubectl exec damson-master-0 -- damson status`, which works also while it is not ready.
apiVersion: v1
kind: Service
metadata:
  name: damson
spec:
  selector: { app: damson-master }
  ports:
    - { name: postgres, port: 5432 }
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: damson-master
spec:
  serviceName: damson
  replicas: 1
  selector:
    matchLabels: { app: damson-master }
  template:
    metadata:
      labels: { app: damson-master }
    spec:
      securityContext: { runAsNonRoot: true, runAsUser: 10001, fsGroup: 10001, fsGroupChangePolicy: OnRootMismatch }
      initContainers:
        - name: settings
          image: damson
          command:
            - sh
            - -ec
            - |
              install -d -m 700 /data/master
              install -m 600 /settings/keys.toml /data/master
              ln -sf /settings/cluster.toml /data/master
          volumeMounts:
            - { name: data, mountPath: /data }
            - { name: settings, mountPath: /settings, readOnly: true }
      containers:
        - name: master
          image: damson
          args: [serve, --json]
          env:
            - { name: DAMSON_DATA, value: /data/master }
          ports:
            - { name: postgres, containerPort: 5432 }
            - { name: metrics, containerPort: 9432 }
          startupProbe:
            httpGet: { path: /health, port: metrics }
            periodSeconds: 2
            failureThreshold: 150
          livenessProbe:
            httpGet: { path: /health, port: metrics }
          readinessProbe:
            httpGet: { path: /ready, port: metrics }
          volumeMounts:
            - { name: data, mountPath: /data }
            - { name: settings, mountPath: /settings, readOnly: true }
      volumes:
        - name: settings
          secret: { secretName: damson-master, defaultMode: 0440 }
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: { storage: 10Gi }
