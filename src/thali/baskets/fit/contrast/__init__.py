"""FLID's way to fit: noise contrastive estimation."""
