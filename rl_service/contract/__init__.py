"""The data contract between environments and algorithms: spaces, teams and trajectories."""
