"""The built-in environment: stock, orders and reservations."""

from mulligan.envs.warehouse.world import Warehouse

__all__ = ["Warehouse"]
