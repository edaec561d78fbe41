"""Pretrained models from transformers and timm, by hub name or folder. A model's own code is never run."""
