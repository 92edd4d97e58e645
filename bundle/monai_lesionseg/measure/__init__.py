"""Metrics, volumes, ratios and scores: arrays in, dataclasses out."""
