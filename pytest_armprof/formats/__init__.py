"""Readers and writers: our JSON, Arm NN, the evaluation kit, and other tools."""
