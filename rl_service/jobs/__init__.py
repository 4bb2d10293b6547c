"""Jobs: reading them, checking them, and resolving them into plans."""
