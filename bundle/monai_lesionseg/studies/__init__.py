"""The papers' experiments: cross-validation, comparison, noise, Grad-CAM and cost."""
