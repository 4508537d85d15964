"""Models of sets: what completes a basket, and what replaces or goes with an item."""

from thali.baskets.basket_model import BasketModel
from thali.baskets.dpp import DPP
from thali.baskets.flid import FLID
from thali.baskets.modular import Modular

__all__ = ["DPP", "FLID", "BasketModel", "Modular"]
