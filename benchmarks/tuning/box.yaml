# As spread.yaml, for the MASAC-LV paper's methods on box-pushing
env: box_pushing
steps: 250_000
seeds: 1
evaluation: {every: 250_000, periodic_episodes: 1}
grid:
  algorithm: [masac_lv, masac, isac, bsi, maddpg, mappo]
search: {trials: 8, seeds: 1}
per_algorithm:
  masac_lv: &actor_critic
    search:
      space:
        training.actor_lr: &rate {loguniform: [5e-4, 1e-2]}
        training.critic_lr: *rate
        training.tau: {loguniform: [0.02, 0.3]}
        training.gamma: &discount {uniform: [0.9, 0.98]}
  masac: *actor_critic
  isac: *actor_critic
  bsi: *actor_critic
  maddpg: *actor_critic
  mappo:
    search:
      space:
        training.actor_lr: *rate
        training.critic_lr: *rate
        training.minibatches: {choice: [4, 8, 16]}
        training.gamma: *discount
