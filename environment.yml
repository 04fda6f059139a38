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
  - evdev  # robosuite needs it, and pip cannot compile it here when the path holds a space
