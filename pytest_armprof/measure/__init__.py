"""Calibration, turns, workers, pairing, and finding the old code."""
