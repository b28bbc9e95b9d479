"""Joint reinforcement learning on both roles. Nothing outside this package imports torch."""
