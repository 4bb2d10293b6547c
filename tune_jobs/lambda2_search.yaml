# An Optuna search over λ₂ on box-pushing; the winner runs again on fresh seeds
extends: lambda2_box
grid:
  training.lambda2: null
search:
  metric: return_mean
  trials: 20
  seeds: 3
  space:
    training.lambda2: {uniform: [0, 1]}
