"""Private container engines, each in namespaces of its own. `python -m hosts` runs one."""
