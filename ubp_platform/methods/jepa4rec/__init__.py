"""JEPA4Rec, for new products."""
