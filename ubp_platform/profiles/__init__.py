"""Published versions, and what can be done with them."""
