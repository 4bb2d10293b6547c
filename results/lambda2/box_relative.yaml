# Five values of λ₂ on box-pushing, each of which is the intrinsic reward's share of the environment's
extends: lambda2_box
seed: 501
resources: {lean_checkpoints: true}
