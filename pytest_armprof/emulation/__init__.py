"""Counting the instructions of Arm programs under QEMU."""
