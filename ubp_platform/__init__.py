"""Universal Behavioral Profiles: one reusable vector for each customer of a shop."""
