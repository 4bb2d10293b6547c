# MRRC, with its mixer and without, on the same two grids
extends: methods.yaml
seed: 501
grid:
  algorithm: [mrrc, mrrc_no_mnr]
per_algorithm: null
