"""Identification: from recordings of an arm to its masses, friction, gains and delay."""
