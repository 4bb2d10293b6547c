# MRRC, QMIX and MAPPO on an easy and a hard map
extends: mrrc_starcraft
seed: 401
seeds: 3
resources: {lean_checkpoints: true}
grid:
  algorithm: [mrrc, qmix, mappo]
  env_config.map: [2s3z, 3s_vs_5z]
