"""The discount that every solver and learner takes."""

from armloop.common.errors import InputError


def check_discount(discount: float) -> None:
    """Refuse a discount per step outside (0, 1]."""
    if not 0 < discount <= 1:
        raise InputError(f"discount is {discount}. It is a factor per step: above 0, and at most 1.")
