# Does an optimistic critic escape predator-prey's trap? MASAC-LV and MASAC, without it and with it
extends: masac_lv_predator_prey
grid:
  algorithm: [masac_lv, masac]
  env_config: [{scenario: 2}]
  training.optimism: [0.5, 0.9]
