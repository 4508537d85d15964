"""What the training baskets say whichever model is fitted: pairs' counts, complements and substitutes."""
