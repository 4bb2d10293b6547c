# Five values of λ₂ on box-pushing
extends: lambda2_box
seed: 401
resources: {lean_checkpoints: true}
training: {relative_intrinsic: false}
