# MRRC, its two ablations and five baselines on the grid, with fewer prey and with more agents (Figs. 3 and 4)
env: grid_predator_prey
seeds: 7
grid:
  algorithm: [mrrc, mrrc_no_irr, mrrc_no_mnr, facmac, maac, qmix, qtran, irat] # the paper calls maac MASAC
  env_config:
    - {predators: 6, prey: 3}
    - {predators: 6, prey: 2}
    - {predators: 6, prey: 1}
    - {predators: 3, prey: 3}
    - {predators: 6, prey: 6}
    - {predators: 9, prey: 9}
