"""A shop's own questions. Each is fitted on demand on a version's events, and tested beside a plain rule."""
