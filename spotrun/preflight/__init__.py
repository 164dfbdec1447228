"""The checks of an account that `doctor` shows and that `submit` makes before it spends."""
