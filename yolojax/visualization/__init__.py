"""Drawing boxes and labels on images."""
