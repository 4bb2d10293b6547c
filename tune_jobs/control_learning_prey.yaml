# Predator-prey against a prey that learns with ISAC, as in the paper, instead of the scripted one
extends: masac_lv_predator_prey
teams:
  prey: {algorithm: isac}
