# MASAC-LV, MASAC and MADDPG on the other three distributions
extends: masac_lv_box
seed: 401
resources: {lean_checkpoints: true}
grid:
  algorithm: [masac_lv, masac, maddpg]
  env_config:
    - target_probs: [1, 0, 0, 0]
    - target_probs: [0.1, 0.7, 0.1, 0.1]
    - target_probs: [0.05, 0.3, 0.6, 0.05]
