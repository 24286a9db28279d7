"""Reading the user's files, the demo log and simulated logs."""
