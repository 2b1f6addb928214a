"""The host-side input pipeline: decoding, resizing, augmentation and batching."""
