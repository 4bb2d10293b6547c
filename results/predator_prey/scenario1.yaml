# All six methods on scenario 1
extends: masac_lv_predator_prey
seed: 501
resources: {lean_checkpoints: true}
grid:
  env_config: [{scenario: 1}]
