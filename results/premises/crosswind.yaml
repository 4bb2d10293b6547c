# The whole of premise_crosswind
extends: premise_crosswind
seed: 501
resources: {lean_checkpoints: true}
