"""The model and its parts. Each method has a folder with its network, its inputs and its loss."""
