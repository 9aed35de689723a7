"""Presence, richness and effort after a catch (Bayley and Peterson 2001)."""
