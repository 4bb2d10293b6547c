apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: sweep
spec:
  # A retry runs the same command on a new cluster, and the same --out makes it resume.
  entrypoint: rl-service sweep demo_masac_lv seeds=8 --out /results/demo
  backoffLimit: 3
  shutdownAfterJobFinishes: true
  # kustomization.yaml copies the RayCluster's spec here: KubeRay retries no job that borrows a cluster.
  rayClusterSpec: {}
  submitterPodTemplate:
    metadata:
      labels: {app.kubernetes.io/component: ray}
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: submitter
          image: rl-service
          envFrom:
            - configMapRef: {name: environment}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          resources:
            requests: {cpu: 250m, memory: 256Mi}
            limits: {cpu: "1", memory: 1Gi}
