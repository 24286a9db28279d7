"""Campaigns: randomised offers, their profit, and whom to send which."""
