"""The events that a model holds, how they are coded, and how later ones join them."""
