"""SCAN: a small Transformer turns commands into actions."""
