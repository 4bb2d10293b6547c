# The demo's second half: MRRC learns to catch one prey with six predators.
algorithm: mrrc
env: grid_predator_prey
env_config: {predators: 6, prey: 1}
