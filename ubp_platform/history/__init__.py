"""What had happened before a date: the events, the timeline and the shop's calendar."""
