"""Format-independent checks and repairs of annotations and images."""
