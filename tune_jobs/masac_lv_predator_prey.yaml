# MASAC-LV and five baselines on both predator-prey scenarios (Figs. 6 and 7, Table II)
env: predator_prey
seeds: 8
evaluation: {episodes: 1000, periodic_episodes: 100}
grid:
  algorithm: [masac_lv, masac, isac, bsi, maddpg, mappo]
  env_config: [{scenario: 1}, {scenario: 2}]
