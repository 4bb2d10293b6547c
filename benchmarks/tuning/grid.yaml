# As spread.yaml, for the MRRC paper's methods on the grid
env: grid_predator_prey
steps: 500_000
seeds: 1
evaluation: {every: 500_000, periodic_episodes: 1}
grid:
  algorithm: [mrrc, mrrc_no_irr, mrrc_no_mnr, qtran, qmix, facmac, maac, irat]
search: {trials: 8, seeds: 1}
per_algorithm:
  qmix: &q
    search:
      space:
        training.lr: &rate {loguniform: [5e-4, 1e-2]}
        training.tau: &tau {loguniform: [0.02, 0.3]}
        training.td_lambda: &trace {uniform: [0, 0.8]}
        training.exploration_steps: {choice: [20_000, 100_000, 300_000]}
  qtran: *q
  facmac: &actor_critic
    search:
      space: {training.actor_lr: *rate, training.critic_lr: *rate, training.td_lambda: *trace, training.tau: *tau}
  maac: *actor_critic
  mrrc: &mrrc
    search:
      space:
        training.actor_lr: *rate
        training.critic_lr: *rate
        training.td_lambda: *trace
        training.entropy_weight: {loguniform: [0.1, 1]}
  mrrc_no_irr: *mrrc
  mrrc_no_mnr: *mrrc
  irat:
    search:
      space:
        training.actor_lr: *rate
        training.critic_lr: *rate
        training.gae_lambda: {uniform: [0.5, 0.95]}
        training.minibatches: {choice: [4, 8, 16]}
