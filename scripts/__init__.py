"""Tools for measuring eagles. Run them from the checkout, as `python -m scripts.NAME`."""
