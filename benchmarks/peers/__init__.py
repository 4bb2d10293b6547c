"""The other libraries' sides of speed.py. Each module runs in that library's own virtual environment."""
