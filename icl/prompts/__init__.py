"""Task definitions, rendering, packing and answer parsing."""
