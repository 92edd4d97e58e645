"""What runs the bundle configs."""
