# What tune.py searches for each family of algorithms: steps on each task, settings to try, and their ranges.
mrrc:
  steps: {quick_spread: 120_000, foraging: 150_000, inventory_lots: 80_000}
  trials: 10
  space:
    actor_lr: {loguniform: [7e-4, 4e-3]}
    critic_lr: {loguniform: [1e-3, 6e-3]}
    entropy_weight: {loguniform: [0.1, 0.8]}
    td_lambda: {uniform: [0.2, 0.7]}
    tau: {loguniform: [0.04, 0.3]}
    layer_norm: {choice: [false, true]}
masac_lv:
  steps: {speaker_listener: 40_000, inventory: 60_000, cheetah: 80_000}
  trials: 9
  space:
    actor_lr: {loguniform: [8e-4, 4e-3]}
    critic_lr: {loguniform: [2e-3, 8e-3]}
    tau: {loguniform: [0.03, 0.2]}
    lambda2: {loguniform: [0.001, 0.03]}
    target_entropy: {uniform: [-1.5, -0.3]}
    team_critic: {choice: [false, true]}
mappo:
  steps: {quick_spread: 120_000, foraging: 80_000, inventory: 60_000}
  trials: 6
  space:
    actor_lr: {loguniform: [1e-3, 3e-3]}
    gae_lambda: {uniform: [0.7, 0.9]}
    entropy_weight: {loguniform: [0.008, 0.04]}
    epochs: {int: [4, 8]}
qmix:
  steps: {quick_spread: 70_000, foraging: 120_000, inventory_lots: 40_000}
  trials: 6
  space:
    lr: {loguniform: [1.5e-3, 6e-3]}
    tau: {loguniform: [0.04, 0.2]}
    td_lambda: {uniform: [0.3, 0.7]}
    share_weights: {choice: [false, true]}
