"""The methods as RLlib Algorithms on the new API stack. Data stays in dense arrays, never in episode objects."""
