"""What the shop as a whole will sell, day by day. It sets the level of every prediction."""
