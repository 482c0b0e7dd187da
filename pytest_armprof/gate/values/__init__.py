"""The frozen values that measuring produces and that the gate decides on."""
