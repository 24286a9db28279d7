"""The web app and the HTTP service. They only put the Python API into pages and JSON."""
