# All eight methods and the shaping control, with the fewest prey and with the most agents
extends: mrrc_grid
seed: 401
resources: {lean_checkpoints: true}
grid:
  algorithm: [mrrc, mrrc_no_irr, mrrc_no_mnr, facmac, maac, qmix, qtran, irat, shaped]
  env_config: [{predators: 6, prey: 1}, {predators: 9, prey: 9}]
per_algorithm:
  mrrc: &saturating # a control for mrrc.yaml, which has the defaults
    training: {output_penalty: 0, kl_weight: 1, critic_lr: 1e-3, tau: 1, target_every: 25}
  mrrc_no_mnr: *saturating
  shaped: {algorithm: mrrc_no_irr, training: {shaping: 1}}
