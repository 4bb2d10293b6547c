# All six methods and the noise-latent control, on the hardest distribution
extends: masac_lv_box
seed: 401
resources: {lean_checkpoints: true}
grid:
  algorithm: [masac_lv, masac, isac, bsi, maddpg, mappo, noise_latent]
  env_config: [{target_probs: [0.2, 0.2, 0.2, 0.4]}]
per_algorithm:
  noise_latent: {algorithm: masac_lv, training: {noise_latent: true}}
