"""Files to images with geometry, and masks and tables to files."""
