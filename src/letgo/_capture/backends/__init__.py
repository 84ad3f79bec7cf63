"""One file for each library that owns buffers."""
