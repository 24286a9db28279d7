"""The task engine, and each question that it answers."""
