"""Networks for whole teams: the agent axis comes first, and every layer is one batched matmul."""
