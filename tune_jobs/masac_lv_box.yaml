# MASAC-LV and five baselines on box-pushing, at four target distributions (Fig. 8, Tables IV and V)
extends: masac_lv_predator_prey
env: box_pushing
grid:
  env_config:
    - target_probs: [1, 0, 0, 0]
    - target_probs: [0.1, 0.7, 0.1, 0.1]
    - target_probs: [0.05, 0.3, 0.6, 0.05]
    - target_probs: [0.2, 0.2, 0.2, 0.4]
