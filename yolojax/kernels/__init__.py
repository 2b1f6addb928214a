"""Implementations of the network's operations. `dispatch` selects one by backend and shape."""
