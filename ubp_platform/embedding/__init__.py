"""The winners' method: its networks, the stack, the training loop and the alignment."""
