# Does MRRC's lead need the penalty for a lone catch, which the paper does not name? MRRC and QMIX on 6 v 1
extends: mrrc_grid
grid:
  algorithm: [mrrc, qmix]
  env_config: [{predators: 6, prey: 1}]
  env_config.penalty: [0.0, 0.1]
