class Unavailable(Exception):
    """An implementation that was asked for cannot be loaded. The program exits 2 with this message."""
