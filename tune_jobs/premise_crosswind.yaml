# Our own task for MASAC-LV's premise: each method's defaults, and the winner of an equal search
env: crosswind
seeds: 8
evaluation: {episodes: 1000, periodic_episodes: 100}
search: {trials: 8, seeds: 1}
grid:
  algorithm: [masac_lv, fast_latent, no_intrinsic, noise_latent, masac, recurrent_mappo]
  env_config.same_leaf: [false, true]
per_algorithm:
  fast_latent: {algorithm: masac_lv, training: {latent_every: 1, latent_lr: 5e-3}} # as in the paper
  no_intrinsic: {algorithm: masac_lv, training: {lambda2: 0}}
  noise_latent: {algorithm: masac_lv, training: {noise_latent: true}}
  recurrent_mappo: {algorithm: mappo, training: {recurrent: true}}
