"""Plain data and protocols, on which all the rest is built."""
