"""The DPP's way to fit: maximum likelihood."""
