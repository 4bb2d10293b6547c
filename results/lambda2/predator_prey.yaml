# Five values of λ₂ on scenario 2, unscaled and with optimism
extends: lambda2_predator_prey
seed: 401
resources: {lean_checkpoints: true}
training: {optimism: 0.9, relative_intrinsic: false}
