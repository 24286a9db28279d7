"""What only a model of format 1 needs in order to give its vectors. This code is frozen."""
