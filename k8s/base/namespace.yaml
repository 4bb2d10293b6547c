# The namespace, and what its pods share.
apiVersion: v1
kind: Namespace
metadata:
  name: rl-service
  labels:
    pod-security.kubernetes.io/enforce: restricted
    pod-security.kubernetes.io/warn: restricted
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: environment
data:
  MLFLOW_TRACKING_URI: http://mlflow:5000
  MLFLOW_DISABLE_TELEMETRY: "true"
  RAY_USAGE_STATS_ENABLED: "0"
  RAY_USAGE_STATS_REPORT_URL: "disabled:" # or Ray posts one report even so
  RAY_JOB_STOP_WAIT_TIME_S: "120" # for `ray job stop` to let a run end its round and save; Ray gives 3
---
# Every Ray pod mounts this. Its storage class must offer ReadWriteMany and file locks, as NFSv4 and CephFS do.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: results
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests: {storage: 200Gi}
