# MASAC-LV's λ₂ ablation on predator-prey scenario 2 (Fig. 9)
extends: masac_lv_predator_prey
grid:
  algorithm: [masac_lv]
  env_config: [{scenario: 2}]
  training.lambda2: [0.0, 0.1, 0.4, 0.7, 1.0]
