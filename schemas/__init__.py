"""The JSON Schemas of reports, baselines and exported Arm NN profiles."""
