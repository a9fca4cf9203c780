"""Tree growers (CART, histogram and multiway) and their split searches."""
