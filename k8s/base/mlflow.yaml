apiVersion: v1
kind: Service
metadata:
  name: mlflow
spec:
  selector: {app.kubernetes.io/component: mlflow}
  ports: [{name: http, port: 5000}]
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: artifacts
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: 20Gi}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: mlflow
spec:
  strategy: {type: Recreate} # one node at a time can mount the artifacts
  selector:
    matchLabels: {app.kubernetes.io/component: mlflow}
  template:
    metadata:
      labels: {app.kubernetes.io/component: mlflow}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false # or Kubernetes sets MLFLOW_PORT to a URL, which MLflow reads as its own setting
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        runAsGroup: 1000
        fsGroup: 1000
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: mlflow
          image: rl-service
          command: [mlflow, server]
          args:
            - --host=0.0.0.0
            - --port=5000
            - --workers=2
            - --backend-store-uri=postgresql+psycopg2://mlflow@postgres/mlflow
            - --artifacts-destination=/artifacts
            # Any other Host header gets a 403. The last two are for `kubectl port-forward`.
            - --allowed-hosts=mlflow:5000,localhost:*,127.0.0.1:*
          env:
            - name: PGPASSWORD
              valueFrom:
                secretKeyRef: {name: postgres, key: password}
            - {name: MLFLOW_DISABLE_TELEMETRY, value: "true"}
            - {name: MLFLOW_MODEL_CATALOG_URI, value: ""} # or it fetches a price list from the internet
            - {name: MLFLOW_SERVER_ENABLE_JOB_EXECUTION, value: "false"} # unused, and takes gigabytes
          ports: [{name: http, containerPort: 5000}]
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          resources:
            requests: {cpu: 500m, memory: 1Gi}
            limits: {cpu: "2", memory: 2Gi}
          startupProbe: # the first start creates the tables
            httpGet: {path: /health, port: http}
            failureThreshold: 30
          readinessProbe: &healthy
            httpGet: {path: /health, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          livenessProbe: *healthy
          volumeMounts:
            - {name: artifacts, mountPath: /artifacts}
      volumes:
        - name: artifacts
          persistentVolumeClaim: {claimName: artifacts}
