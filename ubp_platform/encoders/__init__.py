"""The blocks of the embedding, one module each, behind one interface."""
