"""The optional papers, a folder each, and what they share."""
