"""The interactive view of latents: what it shows, the inputs beside each point, and the Bokeh page."""
