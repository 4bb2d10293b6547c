# MASAC-LV with a posterior that sees the reward, on the hardest distribution
extends: control_latent
seed: 501
resources: {lean_checkpoints: true}
grid:
  algorithm: [sees_reward]
