"""Models from files and from other libraries, and models into files."""
