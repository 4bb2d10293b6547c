# A standing cluster for `ray job submit`. The RayJob gets a copy of this spec for a cluster of its own.
apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: rl-service
spec:
  rayVersion: 2.61.0 # the image's
  authOptions:
    mode: token # the operator makes the token, in a Secret named after the cluster
  enableInTreeAutoscaling: true
  autoscalerOptions:
    version: v2
    idleTimeoutSeconds: 120
    envFrom: &environment
      - configMapRef: {name: environment}
    securityContext: &unprivileged
      allowPrivilegeEscalation: false
      capabilities: {drop: [ALL]}
    resources:
      requests: {cpu: 250m, memory: 512Mi}
      limits: {cpu: 500m, memory: 512Mi}
  headGroupSpec:
    serviceType: ClusterIP
    rayStartParams:
      num-cpus: "0" # trials and runners stay off the head, whose loss ends the job
    template:
      metadata: &ray-pod
        labels: {app.kubernetes.io/component: ray}
      spec:
        securityContext: &non-root
          runAsNonRoot: true
          runAsUser: 1000
          runAsGroup: 1000
          fsGroup: 1000
          fsGroupChangePolicy: OnRootMismatch
          seccompProfile: {type: RuntimeDefault}
        containers:
          - name: head
            image: rl-service
            envFrom: *environment
            securityContext: *unprivileged
            resources:
              requests: {cpu: "2", memory: 8Gi}
              limits: {cpu: "2", memory: 8Gi}
            readinessProbe: &ready
              httpGet: {path: /api/healthz, port: 52365}
              periodSeconds: 5
              timeoutSeconds: 5
              failureThreshold: 10
            livenessProbe: &alive
              httpGet: {path: /api/healthz, port: 52365}
              initialDelaySeconds: 30
              timeoutSeconds: 5
              failureThreshold: 30 # a node that is merely busy should not be killed
            volumeMounts: &mounts
              - {name: results, mountPath: /results}
        volumes: &volumes
          - name: results
            persistentVolumeClaim: {claimName: results}
  workerGroupSpecs:
    - groupName: workers
      replicas: 1
      minReplicas: 1
      maxReplicas: 8
      template:
        metadata: *ray-pod
        spec:
          automountServiceAccountToken: false
          securityContext: *non-root
          containers:
            - name: worker
              image: rl-service
              envFrom: *environment
              securityContext: *unprivileged
              resources:
                requests: {cpu: "4", memory: 16Gi}
                limits: {cpu: "4", memory: 16Gi}
              readinessProbe: *ready
              livenessProbe: *alive
              volumeMounts: *mounts
          volumes: *volumes
