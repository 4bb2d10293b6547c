# MASAC-LV's λ₂ ablation on box-pushing (Fig. 9)
extends: lambda2_predator_prey
env: box_pushing
grid:
  env_config: [{target_probs: [0.05, 0.3, 0.6, 0.05]}]
