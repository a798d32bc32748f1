"""How far a verdict can be trusted: calibration, thresholds and bias."""
