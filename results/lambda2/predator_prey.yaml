# Five values of λ₂ on scenario 2; with optimism, since without it too few seeds capture to tell them apart
extends: lambda2_predator_prey
seed: 401
resources: {lean_checkpoints: true}
training: {optimism: 0.9, relative_intrinsic: false}
