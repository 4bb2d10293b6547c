# Does the latent model matter? MASAC-LV beside a latent of pure noise, and one that sees the reward
extends: masac_lv_box
grid:
  algorithm: [masac_lv, masac, noise_latent, sees_reward]
  env_config: [{target_probs: [0.2, 0.2, 0.2, 0.4]}]
per_algorithm:
  noise_latent: {algorithm: masac_lv, training: {noise_latent: true}}
  sees_reward: {algorithm: masac_lv, training: {posterior_sees_reward: true}}
