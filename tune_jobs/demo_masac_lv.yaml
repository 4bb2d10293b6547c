# The demo's first half: MASAC-LV learns to push the box to a fixed target.
algorithm: masac_lv
env: box_pushing
