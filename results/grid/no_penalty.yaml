# MRRC and QMIX on 6 v 1, where a lone catch costs nothing
extends: control_penalty
seed: 401
resources: {lean_checkpoints: true}
grid:
  env_config.penalty: [0.0]
