"""Self-play: the two roles, their rewards, second-order bugs and the curriculum."""
