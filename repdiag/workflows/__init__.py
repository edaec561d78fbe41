"""The operations that join the other layers: train, analyze, sweep, diagnose."""
