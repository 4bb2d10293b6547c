# Gives each worker an NVIDIA GPU, which its four trials share.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../base]
patches:
  - target: {kind: RayCluster}
    patch: |
      - op: add
        path: /spec/workerGroupSpecs/0/template/spec/containers/0/resources/limits/nvidia.com~1gpu
        value: 1
      - op: add
        path: /spec/workerGroupSpecs/0/template/spec/containers/0/env
        value:
          - {name: LD_LIBRARY_PATH, value: /usr/local/nvidia/lib64} # where GKE mounts the driver
          - {name: NCCL_SOCKET_IFNAME, value: eth0} # the interface on which learners meet
          - {name: GLOO_SOCKET_IFNAME, value: eth0}
      - op: add
        path: /spec/workerGroupSpecs/0/template/spec/tolerations
        value: [{key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}]
  - target: {kind: RayJob}
    patch: |
      - op: replace
        path: /spec/entrypoint
        value: rl-service sweep demo_masac_lv seeds=8 resources.gpus=0.25 --out /results/demo-gpu
replacements: # again, since the base copied the spec before these patches
  - source: {kind: RayCluster, fieldPath: spec}
    targets: [{select: {kind: RayJob}, fieldPaths: [spec.rayClusterSpec]}]
