# Python and software OpenGL. Python packages are declared in pyproject.toml.
name: dtkit
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.11
  - pip
  - mesalib
  - libegl
  - libgl
  - libglib
