# Presets lie over the defaults of each algorithm's settings class, and under the job. Each has layers, later ones
# winning: `all` tasks; `discrete` or `continuous` actions; `built_in` and one task by name, or else `outside`, with
# `outside_many` for a team of more than four, `outside_long` where a random episode outlasts 200 steps,
# `outside_large` where it sees images or over 16,384 values, and `outside_batched` where copies are cheap, as in VMAS.
# Except on SMAX, `crowd` follows for a team of more than 16, `throng` for more than 40, and then `<task>_crowd`.
# `self_play` comes next, for a team that plays itself, and `recurrent` last, for a job with recurrent networks.
# `smac` also gets the `smax` layer; over it lie `smax_many` for more than 6 agents, and `smax_large` for more than 16.
# docs/papers.md says where each `paper` value comes from; docs/performance.md, docs/starcraft.md and docs/suite.md
# say how the `default` ones were tuned.

every_algorithm:
  default:
    all: {steps: 1_000_000}
    # These tasks keep their values small, and their presets were tuned on them as they are.
    built_in: &as_they_are {normalise_observations: false, standardise_rewards: false, stagger: false, encoder: flat}
    box_pushing: {steps: 500_000}
    predator_prey: {steps: 400_000}
    crosswind: {steps: 200_000}
    lure: {steps: 300_000}
    spread: {steps: 300_000, gamma: 0.9}
    matrix_game: {steps: 20_000}
    smax: {steps: 2_000_000, encoder: auto, optimiser: muon, layer_norm: true, orthogonal_init: true, standardise_rewards: true}
    smac: {num_envs: 8} # each is a game
    outside: {num_envs: 16}
    outside_batched: {num_envs: 64}
    outside_long: {gamma: 0.99}
  paper:
    all: {steps: 2_000_000, final_lr: 1}
    built_in: *as_they_are
    box_pushing: {steps: 1_000_000}
    predator_prey: {steps: 1_800_000}
    grid_predator_prey: {steps: 1_000_000}
    matrix_game: {steps: 20_000}

algorithms:
  # The MASAC-LV paper's methods, which it gives one setting.
  masac:
    default:
      all: &sac_all
        {gamma: 0.95, num_envs: 128, rollout_length: 3, steps_per_update: 48, batch_size: 128, actor_lr: 3e-3,
         critic_lr: 3e-3, tau: 0.1, final_lr: 0.05, optimism_fades: [0.4, 0.7]}
      box_pushing: &sac_box
        <<: &box {critic_width: 128, rollout_length: 2, steps_per_update: 32, critic_lr: 4e-3, final_lr: 0.01,
                  replay_size: 500_000} # with less replay, success drifts
        twin_critics: false
        target_entropy: 0.1
      spread: &sac_spread {steps_per_update: 64, actor_lr: 1.3e-3, critic_lr: 5.5e-3, tau: 0.02}
      smax: &sac_smax {gamma: 0.99, steps_per_update: 128, batch_size: 256, alpha: 0.002, target_entropy: -2, twin_critics: false}
      outside: &sac_outside
        <<: &isac_outside {<<: &own_networks {share_weights: false}, steps_per_update: 32, alpha: 0.01, actor_lr: 2.4e-3,
                           critic_lr: 2.8e-3, tau: 0.065, target_entropy: -1.1}
        team_critic: true
      outside_many: &one_network {share_weights: true}
      outside_large: &small_batches {batch_size: 16}
      crowd: &sac_crowd {<<: &pooled {pool_team: true}, team_critic: true}
      throng: &sac_throng {batch_size: 16, steps_per_update: 64, twin_critics: false} # each sample holds every agent
      spread_crowd: &sac_spread_crowd # flat networks learn nothing from hundreds of offsets
        <<: &spread_crowd
          <<: &spread_entities {encoder: entities, entity_width: 4, layer_norm: true, orthogonal_init: true, stagger: true,
                                standardise_rewards: true, num_envs: 32, warmup_steps: 800}
          actor_lr: 3e-4
          critic_lr: 3e-3
          tau: 0.1
          target_every: 1
        alpha: 2e-4
        learn_alpha: false
        depth: 1
        actor_lr: 1e-3
        critic_lr: 6e-3
        tau: 0.3
    paper: &sac_paper
      all: &sac_paper_all
        {gamma: 0.95, tau: 0.001, actor_lr: 1e-3, critic_lr: 1e-3, batch_size: 1024, steps_per_update: 1, num_envs: 1,
         rollout_length: 1, warmup_steps: 1024, replay_size: 300_000, share_weights: false,
         actor_width: 64, critic_width: 180}
      box_pushing: &sac_paper_box {replay_size: 200_000, actor_width: 90}
  isac:
    default:
      all: *sac_all
      box_pushing: *sac_box
      spread: {<<: *sac_spread, actor_lr: 8e-3, critic_lr: 3.5e-3}
      smax: *sac_smax
      outside: *isac_outside
      outside_many: *one_network
      outside_large: *small_batches
    paper: *sac_paper
  bsi:
    default:
      all: {<<: *sac_all, influence_samples: 8}
      box_pushing: *sac_box
      spread: *sac_spread
      smax: {<<: *sac_smax, influence_weight: 0.002}
      outside: {<<: *sac_outside, influence_weight: 0.002}
      outside_many: *one_network
      outside_large: *small_batches
      crowd: *sac_crowd
      throng: {<<: *sac_throng, influence_samples: 4}
      spread_crowd: {<<: *sac_spread_crowd, influence_weight: 0.002}
    paper: *sac_paper
  masac_lv:
    default:
      # The copies' episodes run in step, so the newest 1,000 steps would all show the same moment of an episode.
      all: {<<: *sac_all, latent_size: 4, latent_lr: 1e-3, latent_samples: 8, latent_recent_steps: 16_000}
      box_pushing: {<<: *sac_box, r_max: 2, latent_lr: 3e-4, latent_every: 16}
      spread: *sac_spread
      smax: {<<: *sac_smax, lambda2: 0.002, latent_every: 16}
      outside: {<<: *sac_outside, lambda2: 0.002, latent_every: 16}
      outside_many: *one_network
      outside_large: *small_batches
      crowd: *sac_crowd
      throng: {<<: *sac_throng, latent_batch_size: 8, latent_every: 16, latent_samples: 4}
      spread_crowd: {<<: *sac_spread_crowd, lambda2: 0.002}
    paper:
      all:
        {<<: *sac_paper_all, latent_size: 8, latent_width: 150, latent_lr: 5e-3, latent_batch_size: 512, latent_every: 1,
         latent_samples: 200, latent_recent_steps: 1000, r_max: 1, lambda1: 1, lambda2: 0.4}
      box_pushing: {<<: *sac_paper_box, latent_width: 160, r_max: 2}
  maddpg:
    default:
      all: {<<: *sac_all, steps_per_update: 128, batch_size: 64, window: 4, previous_action: false, exploration_end: 0.2}
      box_pushing: {<<: *box, batch_size: 128, window: 1, exploration_end: 0.4, output_penalty: 0.1}
      spread: {actor_lr: 9e-3, tau: 0.025}
      smax: {gamma: 0.99, steps_per_update: 256, window: 8, exploration_steps: 100_000, exploration_end: 0.01}
      recurrent: &long_windows {window: 20, batch_size: 16} # a critic's memory starts each window empty
      outside: &ddpg_outside
        {<<: &steady {layer_norm: true, orthogonal_init: true}, share_weights: false, steps_per_update: 64, gamma: 0.95,
         actor_lr: 1e-3, critic_lr: 3e-3, tau: 0.05, output_penalty: 1e-4}
      outside_many: *one_network
      outside_large: *small_batches
      crowd: *pooled
      throng: &throng {batch_size: 8, window: 2, steps_per_update: 80}
      spread_crowd: *spread_crowd
    paper:
      all: {<<: *sac_paper_all, window: 1, previous_action: false, exploration_end: 0.1}
      box_pushing: *sac_paper_box
  mappo:
    default: &ppo
      all: {rollout_length: 32, actor_lr: 2e-3, critic_lr: 2e-3, previous_action: false}
      box_pushing: {gamma: 0.95, critic_lr: 4e-3, minibatches: 8}
      predator_prey: {gamma: 0.95}
      spread: &ppo_spread {actor_lr: 9e-3, critic_lr: 3e-3, minibatches: 8}
      smax: {epochs: 2, actor_lr: 4e-3, critic_lr: 4e-3, final_entropy: 0.1}
      smac: {rollout_length: 256}
      outside:
        {<<: [*steady, *own_networks], rollout_length: 64, gamma: 0.96, gae_lambda: 0.88, actor_lr: 1.1e-3,
         epochs: 6, entropy_weight: 0.04, final_entropy: 0, previous_action: true}
      outside_many: *one_network
      outside_large: {rollout_length: 16, epochs: 2}
      outside_batched: {rollout_length: 32}
      self_play: # with less noise it meets few positions, and is lost in any other
        {<<: &duelling {num_envs: 128, rollout_length: 32, actor_width: 128, previous_action: false, gamma: 0.9},
         optimiser: muon, actor_lr: 4e-3, critic_lr: 4e-3, epochs: 2, gae_lambda: 0.4, entropy_weight: 0.4, final_entropy: 0.7}
    paper: &ppo_paper
      all: {num_envs: 8, rollout_length: 400, epochs: 10, minibatches: 1, actor_lr: 5e-4, critic_lr: 5e-4,
            recurrent: true, window: 10, previous_action: false}
      continuous:
        {gamma: 0.95, actor_lr: 1e-3, critic_lr: 1e-3, rollout_length: 128, recurrent: false, window: 1,
         share_weights: false, critic_width: 180}
      box_pushing: {actor_width: 90}
  ippo:
    default: &ippo {<<: *ppo, spread: {<<: *ppo_spread, gae_lambda: 0.55}}
    paper: *ppo_paper
  happo:
    default: {<<: *ppo, outside_many: {}}
    paper: # that of its StarCraft runs
      all: {num_envs: 20, rollout_length: 160, epochs: 5, minibatches: 1, actor_lr: 5e-4, critic_lr: 5e-4, gamma: 0.95,
            previous_action: false}
  pqn:
    default:
      all: {num_envs: 128, rollout_length: 32, epochs: 3, minibatches: 6, optimiser: muon, lr: 4e-3, final_lr: 0.03,
            grad_clip: 1, td_lambda: 0.7, exploration_end: 0.01, previous_action: false}
      matrix_game: {rollout_length: 4, exploration_steps: 20_000}
      smax: {steps: 5_000_000, exploration_steps: 200_000, orthogonal_init: false}
      smax_many: {steps: 2_500_000} # a step holds more to learn from
      smax_large: # the team's value is a sum, so a step of the weights moves it further
        {steps: 1_200_000, num_envs: 32, epochs: 2, minibatches: 8, lr: 1.2e-3, exploration_steps: 50_000, exploration_end: 0.005}
      outside: {<<: *own_networks, rollout_length: 32, minibatches: 4, gamma: 0.95, previous_action: true}
      outside_many: *one_network
      outside_large: {rollout_length: 16, epochs: 2}
      self_play: {<<: *duelling, exploration_end: 0.2, td_lambda: 0.4, epochs: 2, minibatches: 8}
    paper: # JaxMARL's for SMAX, but with LayerNorm, and with no earlier rollouts kept
      all: {steps: 10_000_000, num_envs: 128, rollout_length: 128, epochs: 4, minibatches: 16, lr: 2.5e-4, final_lr: 0.01,
            grad_clip: 1, actor_width: 512, depth: 3, recurrent: true, exploration_end: 0.01, exploration_steps: 1_000_000,
            previous_action: false}

  # The MRRC paper's methods.
  irat:
    default: {<<: *ippo, grid_predator_prey: {actor_lr: 4e-3, critic_lr: 7e-4, gae_lambda: 0.8}}
    paper: *ppo_paper
  vdn:
    default: &q
      all: {batch_size: 32, steps_per_update: 256, tau: 0.03}
      spread: {steps_per_update: 64, lr: 9e-3, tau: 0.09, td_lambda: 0.05}
      grid_predator_prey: {td_lambda: 0.2, exploration_steps: 20_000}
      matrix_game: {steps_per_update: 16, window: 2, exploration_steps: 20_000}
      smax: {<<: &smax_replay {batch_size: 64, steps_per_update: 256, tau: 0.05, replay_size: 50_000, final_lr: 0.05,
                               previous_action: false, exploration_steps: 100_000, exploration_end: 0.01},
             lr: 3e-3}
      outside:
        {<<: *steady, recurrent: true, gamma: 0.95, batch_size: 64, tau: 0.06, exploration_steps: 50_000,
         steps_per_update: 128, lr: 3.9e-3, td_lambda: 0.47, final_lr: 0.1}
      outside_many: *one_network
      outside_large: *small_batches
      spread_crowd:
        {<<: [*spread_entities, *pooled], batch_size: 16, window: 1, steps_per_update: 96, previous_action: false, lr: 1e-3}
    paper: &q_paper
      # One episode is collected for each update, and 5,000 are kept: here, in steps of episodes that reach the limit.
      all:
        {<<: &episodic {recurrent: true, whole_episodes: true, batch_size: 32, num_envs: 1, rollout_length: 100,
                        steps_per_update: 100, replay_size: 500_000, warmup_steps: 3200, tau: 1, target_every: 200},
         optimiser: rmsprop, lr: 5e-4, td_lambda: 0}
      grid_predator_prey: &episodic_grid {rollout_length: 200, steps_per_update: 200, replay_size: 1_000_000, warmup_steps: 6400}
  qmix:
    default: &qmix
      <<: *q
      # From random weights, the mixer's values diverge on spread.
      spread: {<<: *steady, standardise_rewards: true, steps_per_update: 64, lr: 3e-3, tau: 0.15, td_lambda: 0.75}
      grid_predator_prey: {lr: 2e-3, tau: 0.1, td_lambda: 0.55, exploration_steps: 100_000}
    paper: *q_paper
  qtran:
    default:
      <<: *qmix
      spread: {steps_per_update: 64, lr: 8e-3, tau: 0.15, td_lambda: 0.75, shared_features: false}
      grid_predator_prey: {lr: 2e-3, tau: 0.1, td_lambda: 0.4, exploration_steps: 100_000, nopt_weight: 10, <<: *steady}
    paper: *q_paper
  facmac:
    default:
      all: {batch_size: 32, steps_per_update: 256, tau: 0.03}
      discrete: {exploration_start: 0.5}
      continuous: {batch_size: 64, window: 4, steps_per_update: 128, previous_action: false, exploration_end: 0.2, gamma: 0.95}
      spread: *sac_spread
      grid_predator_prey: {actor_lr: 7e-4, critic_lr: 2e-3, td_lambda: 0.4, tau: 0.09, output_penalty: 0.01}
      smax: {<<: [*smax_replay, &smax_rates {actor_lr: 3e-3, critic_lr: 3e-3}], value_per_action: true}
      recurrent: *long_windows
      outside: {<<: *ddpg_outside, value_per_action: true, actor_lr: 2e-3, output_penalty: 1e-3}
      outside_many: *one_network
      outside_large: *small_batches
    paper:
      all:
        <<: &facmac_paper {<<: *episodic, td_lambda: 0.8, actor_lr: 2.5e-3, critic_lr: 5e-4, exploration_start: 0.5}
        recurrent_critic: false
      grid_predator_prey: *episodic_grid
  maac:
    default:
      all: {batch_size: 32, steps_per_update: 256, tau: 0.03}
      spread: *sac_spread
      grid_predator_prey: {actor_lr: 3e-3, critic_lr: 2e-3, td_lambda: 0.3, tau: 0.1, output_penalty: 0.01}
      smax: {<<: *smax_rates, batch_size: 64, tau: 0.05, replay_size: 50_000, previous_action: false, alpha: 0.002}
      recurrent: *long_windows
      outside: {<<: *ddpg_outside, alpha: 0.002}
      outside_many: *one_network
      outside_large: *small_batches
      throng: *throng
      spread_crowd: {<<: *spread_crowd, previous_action: false, alpha: 1e-4}
    paper:
      all: {num_envs: 12, rollout_length: 8, steps_per_update: 25, batch_size: 1024, window: 1, replay_size: 1_000_000,
            tau: 0.001, actor_width: 128, critic_width: 128, share_weights: false, previous_action: false, alpha: 0.01}
  mrrc_no_irr:
    default: &cooperative
      all: {batch_size: 32, steps_per_update: 384, td_lambda: 0.3, tau: 1, target_every: 25, exploration_start: 0.5,
            num_envs: 128}
      spread: {steps_per_update: 64, actor_lr: 1.3e-3, critic_lr: 5.5e-3, entropy_weight: 0.03}
      grid_predator_prey: {actor_lr: 2e-3, critic_lr: 4e-3, td_lambda: 0.4, entropy_weight: 0.45}
      matrix_game: {steps_per_update: 32}
      smax: &mrrc_smax
        {<<: [*smax_replay, *smax_rates], td_lambda: 0.6, target_every: 1, exploration_start: 1, entropy_weight: 0.1,
         final_entropy: 0.3, advantage_floor: 1e-3}
      recurrent: {<<: *long_windows, output_penalty: 0.01}
      outside: &mrrc_outside
        {<<: [*steady, *own_networks], steps_per_update: 48, gamma: 0.95, actor_lr: 1.1e-3, critic_lr: 1.2e-3,
         tau: 0.13, target_every: 1, td_lambda: 0.64, exploration_steps: 30_000, exploration_end: 0.02,
         advantage_floor: 1e-3, entropy_weight: 0.16, final_entropy: 0.1, replay_size: 50_000}
      outside_many: *one_network
      outside_large: *small_batches
      crowd: *pooled
      throng: {batch_size: 16, window: 1, steps_per_update: 96}
      spread_crowd: &mrrc_crowd
        {<<: *spread_crowd, previous_action: false, advantage_floor: 1e-5, entropy_weight: 0.5, exploration_end: 0.5,
         actor_lr: 1e-3, critic_lr: 6e-3, tau: 0.3}
    paper: &mrrc_paper
      all: *facmac_paper
      grid_predator_prey: *episodic_grid
  mrrc:
    default: &mrrc
      <<: *cooperative
      spread: {steps_per_update: 64, actor_lr: 8e-3, critic_lr: 4.5e-3, entropy_weight: 0.8}
      grid_predator_prey: # without the penalty the policies saturate, and catch alone whatever the critic learns
        {actor_lr: 4e-3, critic_lr: 2e-3, tau: 0.1, target_every: 1, entropy_weight: 0.17, kl_weight: 3, output_penalty: 0.1}
      smax: {<<: *mrrc_smax, conversion: false, kl_weight: 3, handover: 0.1}
      outside: {<<: *mrrc_outside, conversion: false, handover: 0.1}
      spread_crowd: {<<: *mrrc_crowd, conversion: false, kl_weight: 3, handover: 0.1}
    paper: *mrrc_paper
  mrrc_no_mnr:
    default: {<<: *mrrc, spread: {steps_per_update: 128, actor_lr: 4e-3, entropy_weight: 0.13}}
    paper: *mrrc_paper
