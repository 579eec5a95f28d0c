"""Verdicts against a baseline. Every output format reads them from here."""
