"""BasketModel's way to fit: FLIC by the completion likelihood, on replicas that merge."""
