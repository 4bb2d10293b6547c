"""Small pure functions and distributions. Shapes use N agents, T rows, B sequences and A actions."""
