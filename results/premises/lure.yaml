# The whole of premise_lure
extends: premise_lure
seed: 501
resources: {lean_checkpoints: true}
