# All six methods on scenario 2, and MASAC-LV and MASAC with an optimistic critic
extends: masac_lv_predator_prey
seed: 401
resources: {lean_checkpoints: true}
grid:
  algorithm: [masac_lv, masac, isac, bsi, maddpg, mappo, masac_lv_optimistic, masac_optimistic]
  env_config: [{scenario: 2}]
per_algorithm:
  masac_lv_optimistic: {algorithm: masac_lv, training: {optimism: 0.9}}
  masac_optimistic: {algorithm: masac, training: {optimism: 0.9}}
