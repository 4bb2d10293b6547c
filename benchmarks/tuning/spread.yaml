# The search behind the `default` presets: every algorithm gets the same trials and steps, over four of its settings
env: spread
steps: 200_000
seeds: 1
evaluation: {every: 200_000, episodes: 500, periodic_episodes: 1}
grid:
  algorithm:
    [mrrc, mrrc_no_irr, mrrc_no_mnr, qtran, qmix, vdn, facmac, maac, mappo, ippo, irat, masac_lv, masac, isac, bsi, maddpg]
search: {trials: 10, seeds: 1}
per_algorithm:
  vdn: &q
    search:
      space:
        training.lr: &rate {loguniform: [5e-4, 1e-2]}
        training.tau: &tau {loguniform: [0.02, 0.3]}
        training.td_lambda: &trace {uniform: [0, 0.8]}
        training.steps_per_update: &ratio {choice: [64, 128, 256]}
  qmix: *q
  qtran: *q
  facmac: &actor_critic
    search:
      space: {training.actor_lr: *rate, training.critic_lr: *rate, training.tau: *tau, training.steps_per_update: *ratio}
  maac: *actor_critic
  mrrc: &mrrc
    search:
      space:
        training.actor_lr: *rate
        training.critic_lr: *rate
        training.entropy_weight: {loguniform: [0.03, 1]}
        training.steps_per_update: *ratio
  mrrc_no_irr: *mrrc
  mrrc_no_mnr: *mrrc
  mappo: &ppo
    search:
      space:
        training.actor_lr: *rate
        training.critic_lr: *rate
        training.gae_lambda: {uniform: [0.5, 0.95]}
        training.minibatches: {choice: [4, 8, 16]}
  ippo: *ppo
  irat: *ppo
  masac: &continuous
    <<: *actor_critic
    env_config: {continuous: true}
  masac_lv: *continuous
  isac: *continuous
  bsi: *continuous
  maddpg: *continuous
