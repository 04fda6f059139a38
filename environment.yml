# Python, on any system. Python packages are declared in pyproject.toml, and the Makefile adds what Linux needs.
name: dtkit
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.11
  - pip
