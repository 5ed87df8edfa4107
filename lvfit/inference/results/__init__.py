"""The objects that fits return, and their files."""
