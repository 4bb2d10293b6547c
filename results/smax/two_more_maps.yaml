# The same methods on the other easy map and the other hard one
extends: two_maps.yaml
grid:
  env_config.map: [3s5z, 5m_vs_6m]
