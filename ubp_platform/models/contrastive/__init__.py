"""The contrastive transformer."""
