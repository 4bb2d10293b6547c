# Presets lie over the defaults of each algorithm's settings class, and under the job.
# Each has layers: `all` tasks, then `discrete` or `continuous` actions, then one task by name.

steps:
  default: {all: 1_000_000, box_pushing: 500_000, predator_prey: 400_000, spread: 500_000, matrix_game: 20_000}
  paper: {all: 2_000_000, box_pushing: 1_000_000, predator_prey: 1_800_000, grid_predator_prey: 1_000_000}

algorithms:
  masac_lv:
    default: &sac
      all: {gamma: 0.95, share_weights: false, num_envs: 64, rollout_length: 4}
  masac: {default: *sac}
  isac: {default: *sac}
  bsi: {default: *sac}
  mrrc:
    default: &mrrc
      all: {actor_lr: 5e-4, critic_lr: 5e-4, td_lambda: 0.3, tau: 1, target_every: 50, exploration_start: 0.5, batch_size: 16, steps_per_update: 128, replay_size: 500_000}
  mrrc_no_irr: {default: *mrrc}
  mrrc_no_mnr: {default: *mrrc}
