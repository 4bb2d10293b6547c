# Five values of λ₂ on scenario 2, each of which is the intrinsic reward's share of the environment's
extends: lambda2_predator_prey
seed: 501
resources: {lean_checkpoints: true}
