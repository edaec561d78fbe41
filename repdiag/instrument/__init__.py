"""Everything that touches a live model: capture, interventions and the HE loss."""
