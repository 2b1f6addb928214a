"""Process-level utilities: settings, threads, progress output, downloads and file writes."""
