# The same search for the MRRC paper's methods, on the grid with 6 predators and 1 prey
extends: spread.yaml
env: grid_predator_prey
steps: 500_000
evaluation: {every: 500_000, episodes: 200}
grid:
  algorithm: [mrrc, mrrc_no_irr, mrrc_no_mnr, qtran, qmix, facmac, maac, irat]
