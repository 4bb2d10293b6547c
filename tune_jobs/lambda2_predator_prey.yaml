# MASAC-LV's λ₂ ablation on predator-prey scenario 2 (Fig. 9)
extends: masac_lv_predator_prey
training: {relative_intrinsic: true} # unscaled, the term is at most a few hundredths of the reward
grid:
  algorithm: [masac_lv]
  env_config: [{scenario: 2}]
  training.lambda2: [0.0, 0.1, 0.4, 0.7, 1.0]
