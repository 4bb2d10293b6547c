# Is MRRC's gain only its dense reward? MRRC beside mrrc_no_irr, without and with the individual rewards
extends: mrrc_grid
grid:
  algorithm: [mrrc, mrrc_no_irr, shaped]
  env_config: [{predators: 6, prey: 1}, {predators: 9, prey: 9}]
per_algorithm:
  shaped: {algorithm: mrrc_no_irr, training: {shaping: 1}}
