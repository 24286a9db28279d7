"""The networks and their training loop. They import only torch, NumPy, safetensors and schedulefree."""
