# MRRC, its two ablations and five baselines on six StarCraft maps (Fig. 5); env=smac plays the real game
extends: mrrc_grid
env: smax
grid:
  env_config: null
  env_config.map: [2s3z, 3s5z, 3s_vs_5z, 5m_vs_6m, 3s5z_vs_3s6z, 27m_vs_30m]
