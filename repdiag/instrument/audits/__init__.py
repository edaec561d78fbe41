"""What a classifier or an augmentation does to images."""
