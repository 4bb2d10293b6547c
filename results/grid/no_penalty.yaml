# MRRC and QMIX on 6 v 1, where a lone catch costs nothing
extends: control_penalty
seed: 401
resources: {lean_checkpoints: true}
grid:
  env_config.penalty: [0.0]
per_algorithm:
  mrrc: # as in methods.yaml
    training: {output_penalty: 0, kl_weight: 1, critic_lr: 1e-3, tau: 1, target_every: 25}
