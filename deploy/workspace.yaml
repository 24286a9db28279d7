load_from:
  - python_module: ubp_platform.definitions
