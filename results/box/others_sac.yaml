# BSI and ISAC on the other three distributions
extends: others.yaml
seed: 501
grid:
  algorithm: [bsi, isac]
