"""Estimation and its results. Nothing here knows a particular model."""
