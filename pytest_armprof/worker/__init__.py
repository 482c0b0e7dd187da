"""Worker processes: starting them, and both ends of what is said to them."""
