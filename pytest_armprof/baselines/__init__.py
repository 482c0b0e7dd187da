"""The store of baselines, and the fingerprint of the machine."""
